"""What dcmodel raises and warns."""

from contextvars import ContextVar

# Set by a caller that reports uncertified points itself. A warning filter would not do,
# since all the threads share one.
UNWARNED = ContextVar("UNWARNED", default=False)


class ModelError(ValueError):
    """The declaration, a parameter's value or a point is malformed."""


class InfeasibleError(RuntimeError):
    """W is empty, or no point of W with P(w) <= beta was found."""


class UnboundedError(RuntimeError):
    """The objective has been shown to be unbounded below on W."""


class ConvergenceWarning(UserWarning):
    """The point returned is the best found, but is not certified stationary."""
