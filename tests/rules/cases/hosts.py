"""Rehearsals on a pod, and of a late start."""

from rules.records import COMPILED, FIT, LAYER, SOURCE, raised

from tpuready.records import hosts
from tpuready.records.start_up import TooLate


def rehearsals(step):
    save = hosts.Collective("checkpoint", "save", (LAYER,))
    first = hosts.CollectiveTrace(0, (hosts.Statement(FIT, (save,)),))
    rows, failure = hosts.OwnRows(step, "same"), raised("NameError", "name 'log' is not defined")
    other = hosts.OtherHost(hosts.CollectiveTrace(1, ()), (rows,), (hosts.SharedValue((SOURCE,), "b"),), (failure,))
    yield [first, rows, hosts.SharedValue((SOURCE,), "a"), other], COMPILED
    yield [hosts.PythonInPipeline("generator", SOURCE, (FIT,))], COMPILED
    yield [TooLate("variable", "XLA_FLAGS", (FIT,), (SOURCE,))], COMPILED
