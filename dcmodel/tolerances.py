"""What counts as zero, tied, active or feasible, and why.

Each is relative: to the size of the terms that add up to the quantity, or to an
entry's natural unit. So no verdict changes when the objective, a column or a
constraint is rescaled.
"""

# The error of a short sum of doubles.
ROUNDING = 1e-15
# What linear algebra leaves in place of a zero, after a few hundred operations.
NOISE = 1e-13
# Values this close are equal. Newton's method closes a tie to rounding, and this leaves
# room for a condition number of a thousand.
TIE = 1e-12
# A constraint with less slack binds. It is above TIE, so that a row binds whenever the
# terms in it tie.
ACTIVE = 1e-11
# A slope above this is more than rounding error. Within the tolerance or not, it is
# followed, since along a nearly flat direction it may lead far down.
MARGINAL = 1e-11
# A point from another solver is taken to be on a bound, or at zero, when this close.
GIVEN = 1e-10
# How far a constraint may be violated.
FEASIBLE = 1e-9
# The same for semidefinite, exponential and power cones. Newton's method does not reach
# them, so they hold only to an interior-point method's accuracy.
FEASIBLE_CONE = 1e-7
# The default for the steepest rate of descent at a stationary point: about the square
# root of the rounding error, below which a smooth objective cannot show a gain.
TOLERANCE = 1e-7
# Values this close may be equal at the point that an iteration tends to.
NEAR = 1e-6

# g and h may cancel, so their terms add to a slope's scale only as far as they cause
# rounding error: this share of them, times the default tolerance, is 1e-14.
CANCELLED = 1e-7
# But the loss's own terms stay this share of the scale. At the default tolerance,
# a slope of a hundredth of them never passes.
FADED = 1e-5
# No entry's scale is below this share of what its binding rows carry to it from others.
CARRIED = 1e-3
# A gap in a subproblem's objective is quadratic in the rate of descent, so it is held
# to this share of the tolerance. An interior-point method can show no less.
GAP_SHARE = 0.1
# Such a gap counts only if the solver's own error is below this share of the objective.
RESOLVED = 1e-4
# In units where objective and constraints are about 1, an exact penalty of this weight
# leaves the gap about as sharp a test as it is without constraints.
EXACT_PRICE = 10.0
# A share of the objective too large to come from the tolerance on a curved constraint,
# which lets a point slide along a tangent by the square root of the rounding error.
CLEAR_GAIN = 1e-6

# A step must lower the objective by this share of itself to count as progress.
PROGRESS = 1e-12
# Two local minima whose objectives differ by less are taken to be the same.
DISTINCT = 1e-8
# An entry of this many natural units is checked for being on its way to infinity.
GROWN = 1e3
# A point of this many is taken to come from a subproblem that has no minimum.
FAR = 1e6
# An entry of this many natural units has run away: the data can no longer be seen in
# the objective beside it.
RUNAWAY = 1e20
# This many units are added to the magnitude of each entry, so that 0 has a size too.
FLOOR = 1e-3

# A theorem's inequality must hold with this much to spare, and a Hessian gives up this
# share of its diagonal. A residual r can then hide a fall of only about r² / MARGIN.
MARGIN = 1e-6
# The same for a certificate that bounds a gap in value, which is itself about r².
GAP_MARGIN = 1e-3
# Near an inflection, a residual r moves a point by about √r. So a second-order test
# counts a knot this near as met, and a slope this small as holding nothing in place.
SECOND_ORDER = 1e-3
# A user's matrix may be this far from symmetric, or from semidefinite, as it is when
# it was computed in single precision.
SINGLE_PRECISION = 1e-6
# A slope's rounding error, as a share of its terms. They count curvature x magnitude
# at only 1e-5, so this is 1e5 times the error of one operation.
ROUNDED_SLOPE = 2e-11
