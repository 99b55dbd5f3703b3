// The chain of tasks that set a launch's length: from the last to finish, back through whatever each one waited for.
import { partitionPoint } from "sorted.js";

/** Times are rounded to the nanosecond. */
const ROUNDING = 0.0025;
/** A pipe that starts within so many microseconds of another on its core is taken to have waited for that one. */
const SAME_CORE_WAIT = 1;

/** The profiler records what each task waited for. */
function recordedPredecessors(tasks) {
  const byId = new Map(tasks.map((task) => [task.args.id, task]));
  return (task) => byId.get(task.args.after);
}

/** The simulator does not, so it is inferred: the task's own pipe, or else its core, or else the chip. */
function inferredPredecessors(tasks) {
  const byEnd = [...tasks].sort((a, b) => a.end - b.end);
  const lastBefore = (sorted, task) => {
    let position = partitionPoint(sorted, (other) => other.end <= task.start + ROUNDING) - 1;
    while (sorted[position]?.isCritical) position--;
    return sorted[position];
  };
  return (task) => {
    const own = lastBefore(task.lane.tasks, task);
    if (own && task.start - own.end <= ROUNDING) return own;
    const nearby = [...task.lane.process.lanes.values()].flatMap((lane) => lastBefore(lane.tasks, task) ?? []);
    const latest = nearby.sort((a, b) => b.end - a.end)[0];
    return latest && task.start - latest.end <= SAME_CORE_WAIT ? latest : lastBefore(byEnd, task);
  };
}

/** Returns the steps in which the path changes lanes. */
export function markCriticalPath(launch) {
  const { tasks } = launch;
  const hops = [];
  launch.criticalTime = 0;
  if (tasks.length === 0) return hops;
  const predecessorOf = (tasks[0].args.id === undefined ? inferredPredecessors : recordedPredecessors)(tasks);
  launch.lastTask = tasks.reduce((last, each) => (each.end >= last.end ? each : last));
  let task = launch.lastTask;
  while (task && !task.isCritical) {
    task.isCritical = true;
    launch.criticalTime += task.end - task.start;
    const before = predecessorOf(task);
    if (before && before.lane !== task.lane) hops.push({ from: before, to: task });
    task = before;
  }
  return hops;
}
