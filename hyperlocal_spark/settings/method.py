"""The numbers of the graph and of the inference methods."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hyperlocal_spark.settings.section import Names, Section

Method = Literal["robust", "paper-min-iat", "paper-num-moves"]


class Graph(Section):
    radius_m: NonNegativeFloat = 100  # The reach of a Wi-Fi router.
    min_iat_s: PositiveFloat = 1  # A zero gap would take all the weight.
    max_device_requests: PositiveInt = 20_000  # One every 4 s, all day: an id this busy is a placeholder.
    max_address_requests: PositiveInt = 500_000  # A quarter of a bucket. A busier address or prefix is sharded.
    connection_types: Names = ()  # .mmdb files, CSVs of networks, archives of either, or tables by hashed IP.
    shared_networks: Names = ()  # Lists of the networks of relays and VPNs.


class Inference(Section):
    method: Method = "robust"
    lone_neighbour_max_iat_s: PositiveFloat = 3600  # The paper's limit when one neighbour is all there is.


class Robust(Section):
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.52  # Better than even odds; most answers are far surer.
    min_lookup_confidence: Annotated[float, Field(ge=0, le=1)] = 0.6  # A bidder has no device's day to correct it.
    agreement_m: PositiveFloat = 150  # Fixes this close, beyond their own errors, are of one place.
    half_life_days: PositiveFloat = 14  # Most home IPs last for weeks.
    max_speed_mps: PositiveFloat = 300  # An airliner.
    calibration_requests: PositiveInt = 500_000  # How many requests' devices have their fixes hidden, at most.
