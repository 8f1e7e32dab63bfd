"""The progress bar of a long run."""

import warnings
from functools import partial

from tqdm import TqdmWarning

# A notebook without ipywidgets would otherwise greet `import dcmodel` with a warning.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm

progress_bar = partial(tqdm, delay=1, disable=None, leave=False)
