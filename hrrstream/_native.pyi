from hrrstream._native_analysis import *  # noqa: F403
from hrrstream._native_columns import *  # noqa: F403
from hrrstream._native_drain import *  # noqa: F403
