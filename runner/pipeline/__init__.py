"""The order of a run's steps. The package is not named `run`, since that is the public function."""
