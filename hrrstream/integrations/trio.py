"""Records trio's tasks: a track for each, with its lifetime, its waits to run and its steps.

trio does not tell instruments how a task ended, so a task has no field `error`. One that was
running already has the field `began_earlier`, and is not the parent of its events.
"""

import trio
from trio.lowlevel import Task

from hrrstream.integrations._tasks import TaskTrack, check_options

__all__ = ["TaskInstrument"]


class TaskInstrument(trio.abc.Instrument):
    """Pass it to `trio.run(..., instruments=[...])` or to `trio.lowlevel.add_instrument`.

    A step of `blocking` seconds or more gets the field `blocked`. Without `every_step`, shorter
    steps and waits are left out.
    """

    def __init__(self, *, blocking: float = 0.1, every_step: bool = True) -> None:
        self._options = check_options(blocking, every_step)
        self._tracks: dict[Task, TaskTrack] = {}

    def task_spawned(self, task: Task) -> None:
        if not _is_trios_own(task):
            track = self._tracks[task] = TaskTrack(task.name, self._options)
            track.spawned(task.context)

    def task_scheduled(self, task: Task) -> None:
        if track := self._tracks.get(task) or self._adopt(task):
            track.scheduled()

    def before_task_step(self, task: Task) -> None:
        if track := self._tracks.get(task) or self._adopt(task):
            track.before_step()

    def after_task_step(self, task: Task) -> None:
        if track := self._tracks.get(task):
            track.after_step()

    def task_exited(self, task: Task) -> None:
        if track := self._tracks.pop(task, None):
            track.exited()

    def _adopt(self, task: Task) -> TaskTrack | None:
        if _is_trios_own(task):
            return None
        track = self._tracks[task] = TaskTrack(task.name, self._options)
        track.found_running()
        return track


def _is_trios_own(task: Task) -> bool:
    return task.name in ("<init>", "<TrioToken.run_sync_soon task>")
