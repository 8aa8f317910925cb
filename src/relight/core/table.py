"""What every table of a job has in common."""

from pydantic import BaseModel, BeforeValidator, ConfigDict

# Annotates a Literal so that "GPU" means "gpu".
choice = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
