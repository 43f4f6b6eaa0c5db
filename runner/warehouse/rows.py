from runner.warehouse.reader import failing_rows

__all__ = ["failing_rows"]
