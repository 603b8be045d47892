"""The options that ask what a cost means for a battery or a radio."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from energy_profiler.common import units
from energy_profiler.errors import ProfileError, Unanswerable
from energy_profiler.report import Battery, Report, Sending
from energy_profiler.report.battery import battery_life, read_duty
from energy_profiler.report.cautions import Caution, Topic
from energy_profiler.report.link import edge_or_server, read_link

_BATTERY_NOTE = "Battery life leaves out sensors, the radio, wake-up, regulator losses and self-discharge."
_LINK_NOTE = "Sending leaves out wake-up, headers, retries, duty-cycle limits and the server's own time."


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

    def answer(self, reports: Sequence[Report]) -> list[Report]:
        """Among several reports, one that cannot answer says why, unless none can."""
        answered, failures = [], []
        for report in reports:
            if self.link:
                report = _with_sending(report, edge_or_server(report, self.link, self.payload))
            if self.battery and self.rate:
                report = _without_battery(report)
                try:
                    report = _with_battery(report, battery_life(report, self.battery, self.rate, self.sleep))
                except Unanswerable as error:
                    failures.append(error)
                    report = report.with_cautions([Caution(Topic.NO_BATTERY_LIFE, f"No battery life: {error}.")])
            answered.append(report)
        if len(failures) == len(reports):
            raise failures[0]
        return answered


def _with_sending(report: Report, sending: Sending) -> Report:
    """In place of the answer that a saved report may hold."""
    stale = (report.sending and report.sending.source, _LINK_NOTE)
    kept = [text for text in report.assumptions if text not in stale]
    return replace(report, sending=sending, assumptions=[*kept, *filter(None, (sending.source, _LINK_NOTE))])


def _without_battery(report: Report) -> Report:
    """A saved report may hold the answer to another question."""
    report = report.with_cautions([], without=(Topic.NO_BATTERY_LIFE, Topic.LOW_SLEEP))
    return replace(report, battery=None, assumptions=[text for text in report.assumptions if text != _BATTERY_NOTE])


def _with_battery(report: Report, battery: Battery) -> Report:
    # One --sleep applies to every target, and a microcontroller's would flatter a Linux board a thousandfold.
    if battery.sleep_power_w < (report.sleep_power_w or 0) / 2:
        text = (
            f"--sleep is under half of the target's own draw between inferences ({units.si(report.sleep_power_w, 'W')})"
            ", so the battery life may be far too long; leave it out to use that."
        )
        report = report.with_cautions([Caution(Topic.LOW_SLEEP, text)])
    return replace(report, battery=battery, assumptions=[*report.assumptions, _BATTERY_NOTE])
