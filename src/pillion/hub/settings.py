"""The Hub's settings. Each has a variable: `PILLION_HUB_` and its name in upper case."""

from __future__ import annotations

import logging
import os
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError

from pillion.errors import UsageError

PREFIX = "PILLION_HUB_"

_URL = r"^https?://[^/\s]+(/\S*)?$"
_Unlimited = BeforeValidator(lambda value: None if str(value).lower() == "unlimited" else value)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    send_bucket_size: int = Field(60, ge=1)
    send_refill_per_minute: float = Field(20, ge=0)
    members_per_room: int = Field(50, ge=1)
    room_limit: Annotated[int | None, _Unlimited] = Field(None, ge=0)
    body_bytes: int = Field(65536, ge=1, le=65536)
    retention_days: Annotated[float | None, _Unlimited] = Field(30, gt=0, le=1e6)
    pull_online_minutes: float = Field(10, ge=0)
    code_guesses_per_hour: int = Field(20, ge=1)
    link_ping_seconds: float = Field(20, gt=0)
    idle_seconds: float = Field(1800, gt=0)
    drain_seconds: float = Field(0, ge=0)
    url: str | None = Field(None, pattern=_URL)
    password_guesses: int = Field(10, ge=1)
    oidc_issuer: str | None = Field(None, pattern=_URL)
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    additions: bool = True

    @classmethod
    def from_env(cls) -> Settings:
        given = {}
        for variable, value in os.environ.items():
            name = variable.removeprefix(PREFIX).lower()
            if not variable.startswith(PREFIX) or not value.strip():
                continue
            if name in cls.model_fields:
                given[name] = value.strip()
            elif name != "db":  # the command line reads that one
                logging.getLogger(__package__).warning("%s is not a Hub setting.", variable)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            variable = PREFIX + str(fault["loc"][0]).upper()
            raise UsageError(f"{variable}: {fault['msg']}. Correct it or unset it.") from None
