from runner.cli.main import console

console()
