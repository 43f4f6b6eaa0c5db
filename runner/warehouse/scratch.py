from runner.warehouse.temp_tables import TempTableStore as Scratch

__all__ = ["Scratch"]
