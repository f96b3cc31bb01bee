"""Parameters of the revision pool."""

from typing import Annotated

from pydantic import Field

from fullcount.params.section import Section


class Revision(Section):
    """Working the revision pool."""

    trials: int = Field(0, ge=0, le=50)
    """How many of the pool's proposals the run may try by itself, most promising first. It keeps
    one if the term then enters and the prediction error falls. Each costs stages 2 to 5 again."""
    merges: list[Annotated[str, Field(pattern="^[0-9a-f]{12}$")]] = []
    """The ids of merges that name a rare level, and are therefore kept in the workspace's
    `merges` folder. `fullcount pool resolve` writes them."""
