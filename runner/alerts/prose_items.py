from runner.alerts.wording import describe_expired, describe_sample

__all__ = ["describe_expired", "describe_sample"]
