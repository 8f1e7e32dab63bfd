"""The outer loop: steps over ε-active pieces, until the point is certified.

The method is Pang, Razaviyayn and Alvarado's. Most iterations need one piece, so the
others are tried, and a certificate is sought, only when that one makes no progress.
"""

from collections.abc import Iterator
from typing import NamedTuple

from dcmodel.arrays import Array
from dcmodel.descent.safeguards import Recovery, has_run_away, is_progress, is_safe
from dcmodel.descent.steps import Step, Stepper
from dcmodel.pieces.active import Piece
from dcmodel.results import Certificate, Status, Verdict


class Ending(NamedTuple):
    status: Status
    certificate: Certificate


class Descent(Stepper):
    def run(self, w: Array) -> Iterator[Step | Ending]:
        """Yield each step from a feasible w, and last of all how the descent ended."""
        recovery = Recovery(self.work, w, may_go_on=not self.plain)
        while True:
            if not recovery.has_just_polished:
                for step in self.steps(w, not self.plain, first=recovery.is_unused):
                    w = step.x
                    yield step
            # The stopping test: does w solve (4) for every piece in A(w)?
            certificate = self.certify(w)
            is_stationary = certificate.verdict == Verdict.STATIONARY
            onward = Status.CONVERGED if is_stationary else recovery(w, certificate)
            if isinstance(onward, Status):
                yield Ending(onward, certificate)
                return
            w = onward.x
            yield onward

    def steps(
        self,
        w: Array,
        thorough: bool = False,
        used: Piece | None = None,
        first: bool = True,
    ) -> Iterator[Step]:
        """Steps until none makes progress. `used` is a piece that w has just solved."""
        while not has_run_away(self.work, w):
            # Solve subproblem (4) for one piece of A(w).
            piece = self.leading(self.pieces(w))
            step = (
                None if self.repeats(used, piece) else self.best_step([piece], "step")
            )
            # If that gains nothing, solve it for the pieces of A_ε(w).
            near = self.near_pieces(w)
            if thorough and near.has_ties and not is_progress(self.work, w, step):
                wider = self.best_step(self.some(near), "near piece")
                step = wider if is_progress(self.work, w, wider) else step
            if step is None or not is_safe(self.work, w, step, first):
                return
            has_gained = is_progress(self.work, w, step)
            yield step
            if not has_gained:
                return
            w, used, first = step.x, step.piece, False
