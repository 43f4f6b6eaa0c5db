"""How a run says that it is getting on."""

from runner.model.enums import DbtStatus
from runner.model.project import DataTest
from runner.model.result import BuiltNode


class Progress:
    """Is told how far a run has got, and does nothing with it; `cli/` has one that shows it.

    `finished` and `built` are called on dbt's threads.
    """

    def step(self, doing: str) -> None:
        pass

    def started(self, tests: int) -> None:
        pass

    def finished(self, test: DataTest, status: DbtStatus) -> None:
        pass

    def built(self, node: BuiltNode) -> None:
        pass

    def crashed(self, error: BaseException) -> None:
        pass
