from runner.warehouse.temp_tables import DoctorStore as Trial

__all__ = ["Trial"]
