"""The options that ask what a cost means for a battery or a radio."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from energy_profiler.errors import ProfileError
from energy_profiler.report import Report
from energy_profiler.report.battery import read_duty, with_battery_life
from energy_profiler.report.link import read_link, with_sending


@dataclass(frozen=True)
class DecisionOptions:
    battery: Annotated[
        str | None,
        Option("--battery", metavar="CAPACITY", help="Give the life of 2000mAh@3.7V or 7.4Wh. Needs --rate."),
    ] = None
    rate: Annotated[
        str | None, Option("--rate", metavar="RATE", help="How often it runs: 2Hz, 6/min, or a period such as 10s.")
    ] = None
    sleep: Annotated[
        str | None,
        Option(
            "--sleep", metavar="POWER", help="The draw between inferences: 10uW or 3uA@3.3V.  [default: the target's]"
        ),
    ] = None
    link: Annotated[
        str | None,
        Option("--link", metavar="LINK", help="Compare with sending the input: lora, ble, wifi or 250kbps@30mW."),
    ] = None
    payload: Annotated[
        str | None, Option("--payload", metavar="SIZE", help="What would be sent.  [default: the raw input]")
    ] = None

    def __post_init__(self) -> None:
        """Mistakes are found here, before any model is opened."""
        if self.battery is not None and self.rate is not None:
            read_duty(self.battery, self.rate, self.sleep)
        elif (self.battery, self.rate, self.sleep) != (None, None, None):
            raise ProfileError("a battery life needs both --battery and --rate, as in --battery 7.4Wh --rate 6/min")
        if self.link is not None:
            read_link(self.link, self.payload)
        elif self.payload is not None:
            raise ProfileError("--payload needs a link to be sent over; add one, as in --link lora")

    def answer(self, reports: list[Report]) -> list[Report]:
        if self.link:
            reports = [with_sending(report, self.link, self.payload) for report in reports]
        if self.battery and self.rate:
            reports = with_battery_life(reports, self.battery, self.rate, self.sleep)
        return reports
