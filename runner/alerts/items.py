from runner.alerts.concerns import Item

__all__ = ["Item"]
