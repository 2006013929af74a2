"""Python runs this as each of the lab's programs starts."""

import gc

# SQLAlchemy makes so many objects that the default has the services spend much of their time looking for garbage.
gc.set_threshold(200_000, 20, 20)
