"""The options of `recil serve`, and the station's fixed limits."""

from pydantic import Field

from recil.config.settings import PredictorSettings
from recil.config.values import AbsolutePath, MeterName

MAX_REQUEST_MB = 32
MAX_MEGAPIXELS = 50
MAX_VIEWS = 8
MAX_QUEUED_REQUESTS = 32
MAX_QUEUED_MB = 128
REQUEST_TIMEOUT_S = 10  # for the headers to arrive, and again for the body


class ServeSettings(PredictorSettings):
    host: str = Field(
        "127.0.0.1",
        min_length=1,
        title="The address",
        description="any but loopback needs RECIL_ASK_TOKEN or RECIL_TEACH_TOKEN",
    )
    port: int = Field(8470, ge=0, le=65535, description="0 takes a free one")
    certificate: AbsolutePath | None = Field(
        None, description="a PEM file with a certificate and its key, for HTTPS"
    )
    watch: AbsolutePath | None = Field(
        None, title="Cameras and machines", description="answer each photo that arrives here"
    )
    mqtt: str | None = Field(
        None, description="publish each answer at mqtt[s]://[USER@]HOST[:PORT][/TOPIC]"
    )
    spot_check: float = Field(
        2,
        ge=0,
        le=100,
        title="The log",
        description="the percentage of automatic answers that a person is asked to check; ten "
        "times as many while the limit is in doubt",
    )
    log_mb: float = Field(1000, ge=1, description="the most that unreviewed answers take on disk")
    meter: MeterName | None = Field(
        None, description="else the run's if it was started on this machine, or else auto"
    )
