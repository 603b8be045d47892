"""What one inference of a neural network costs on a small device, layer by layer."""

from energy_profiler.api import profile, profile_each
from energy_profiler.errors import ProfileError
from energy_profiler.ir.work import Work
from energy_profiler.jobs.graphs import graph_of, save_graph
from energy_profiler.jobs.paper_table import paper_table
from energy_profiler.jobs.sweep.frame import plot_sweep, sweep
from energy_profiler.lowering.custom import Call
from energy_profiler.report import Report
from energy_profiler.report.battery import battery_life
from energy_profiler.report.link import edge_or_server

__all__ = [
    "Call",
    "ProfileError",
    "Report",
    "Work",
    "battery_life",
    "edge_or_server",
    "graph_of",
    "paper_table",
    "plot_sweep",
    "profile",
    "profile_each",
    "save_graph",
    "sweep",
]
