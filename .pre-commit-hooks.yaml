- id: run-data-tests-validate
  name: Validate the data tests' config, exceptions and routes
  # From the project's own environment, which has its dbt adapter.
  entry: run-data-tests validate
  language: system
  files: \.(csv|sql|ya?ml)$
  pass_filenames: false
