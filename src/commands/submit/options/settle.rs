//! Applies settings in their order of precedence, and settles what they mean together.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::row::Takes;
use super::values::{Bad, Value};
use super::{Distribution, Effect, Environment, Mistake, Options, Setting, Source, Tool, all};
use crate::commands::host;
use crate::model::text::{TextError, digits, excerpt, gres};
use crate::model::{Counts, FailureKind, GPU, GresNeed, Memory, Needs, NodeCount, Per, Sharing};

/// Options of which only one may be typed, with Slurm's words for it.
const RIVALS: [(&[&str], &str); 3] = [
    (&["mem", "mem-per-cpu", "mem-per-gpu"], "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."),
    (
        &["cpus-per-task", "cpus-per-gpu"],
        "--cpus-per-task, --tres-per-task=cpu:#, and --cpus-per-gpu are mutually exclusive",
    ),
    (&["exclusive", "oversubscribe"], "--exclusive and --oversubscribe options are mutually exclusive"),
];
const GPU_COUNTS: [&str; 5] = ["gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"];

/// Inside a job these variables describe the job, and ask nothing of a step.
const NOT_FOR_STEPS: [&str; 3] = ["job-name", "gpus-per-node", "time"];

pub fn are_rivals(one: &str, other: &str) -> bool {
    RIVALS.iter().any(|(rivals, _)| rivals.contains(&one) && rivals.contains(&other))
}

/// Of all kinds together.
fn gpus(needs: &Needs, per: Per) -> Option<u64> {
    needs
        .gres
        .iter()
        .filter(|need| need.per == per && need.name == GPU)
        .map(|need| need.count)
        .reduce(u64::saturating_add)
}

fn names(settings: &[Setting], long: &str) -> bool {
    settings.iter().any(|setting| setting.option.long == long)
}

impl Options {
    /// Variables override a script's directives, and the command line overrides both.
    pub fn gather(
        tool: Tool,
        directives: Vec<Setting>,
        typed: Vec<Setting>,
        command: Vec<OsString>,
        environment: Environment,
    ) -> Result<Self, Mistake> {
        check_rivals(directives.iter().chain(&typed))?;
        check_node_gpus(&directives).and_then(|()| check_node_gpus(&typed))?;
        let variables = from_variables(tool, &environment, &typed);
        let given = || directives.iter().chain(&variables).chain(&typed);
        let mut options = Self { tool, command, environment, now: host::now(), ..Self::default() };
        directives.iter().chain(&variables).try_for_each(|setting| options.apply(setting))?;
        if tool == Tool::Srun && GPU_COUNTS.iter().any(|long| names(&typed, long)) {
            options.forget_gpus();
        }
        typed.iter().try_for_each(|setting| options.apply(setting))?;
        if options.launch.job.is_some() {
            options.settle_step(&typed);
        }
        if options.for_launcher && options.launch.job.is_some() {
            options.make_room_for_launcher();
        }
        if options.job.spec.needs.tasks_per_core.is_some()
            && !given().any(|each| each.option.long == "threads-per-core" || each.option.long == "extra-node-info")
        {
            // As in Slurm, --ntasks-per-core overrides --hint.
            options.job.spec.needs.threads_per_core = None;
        }
        if options.step.interactive {
            (options.job.spec.needs, options.launch.gpu_bind) = (Needs::default(), None);
        } else {
            options.settle_layout(|long| names(&typed, long) || names(&directives, long))?;
        }
        if options.container.as_ref().is_some_and(|each| each.image.is_empty() && each.name.is_none()) {
            options.container = None;
            options
                .hints
                .push("the --container options have no effect without --container-image or --container-name".into());
        }
        options.check_relative()?;
        options.settle_counts();
        if let Some(fix) = options.gpu_contradiction() {
            return Err(Mistake::error(FailureKind::BadGres).hint(fix));
        }
        options.infer_tasks();
        options.settle_announcements();
        options.settle_directory()?;
        options.check_dates()?;
        options.note_defined(given());
        Ok(options)
    }

    fn apply(&mut self, setting: &Setting) -> Result<(), Mistake> {
        let Setting { option, value, source } = setting;
        let long = option.long;
        let typed = Value { text: String::from_utf8_lossy(value), bytes: value, source };
        // What has no effect is not refused for its value.
        if let Some(note) = option.note {
            let _ = note(self, &typed);
        }
        match option.effect {
            Effect::Works(set) => set(self, &typed).map_err(|bad| self.complain(long, &typed, bad))?,
            Effect::Ignored => self.hints.push(format!("{source}--{long} has no effect: {}", option.help)),
            Effect::Refused => {
                return Err(Mistake::error(format_args!("--{long} is not supported"))
                    .hint(format_args!("{source}{}", option.help)));
            }
            Effect::Harmless | Effect::Alias(_) => {}
        }
        if let Some(variable) = option.announced_as {
            self.announce(
                variable,
                OsString::from_vec(if option.takes == Takes::Nothing { b"1".into() } else { value.clone() }),
            );
        }
        Ok(())
    }

    fn complain(&self, long: &str, value: &Value, bad: Bad) -> Mistake {
        let (mistake, fix) = match bad {
            Bad::Value(fix) => (Mistake::unreadable(format_args!("Invalid --{long} specification")), fix),
            Bad::Number(fix) => {
                (Mistake::error(format_args!("Invalid numeric value \"{}\" for --{long}.", excerpt(value))), fix)
            }
            Bad::Worded(message, fix) => (Mistake::error(message), fix),
            Bad::Unreadable(message, fix) => (Mistake::unreadable(message), fix),
            Bad::Job(failure) => (Mistake::error(format_args!("{}: {failure}", self.tool.refusal())), failure.detail),
        };
        let fix = if value.text == "=" { format!("take out the blanks around the = after --{long}") } else { fix };
        mistake.hint(format_args!("{}{fix}", value.source))
    }

    pub(in crate::commands::submit) fn announce(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.announced.retain(|(each, _)| *each != name);
        self.announced.push((name, value.into()));
    }

    /// GPUs named on `srun`'s command line replace those that it inherits, however they are counted.
    fn forget_gpus(&mut self) {
        self.job.spec.needs.gres.clear();
        self.job.spec.needs.tasks_per_gpu = None;
        self.launch.gpu_bind =
            self.launch.gpu_bind.take().filter(|bind| !bind.starts_with("per_task") && !bind.starts_with("single"));
        self.announced.retain(|(name, _)| !name.starts_with("SLURM_GPUS"));
    }

    /// Reconciles the counts that a step inherits from its job with those that were typed.
    fn settle_step(&mut self, typed: &[Setting]) {
        let needs = &mut self.job.spec.needs;
        if !names(typed, "nodes") && (names(typed, "exclude") || names(typed, "relative")) {
            needs.nodes = None;
        }
        if let (Some(nodes), Some(each)) = (needs.nodes, needs.tasks_per_node) {
            let most = nodes.max.saturating_mul(each);
            match needs.tasks {
                _ if names(typed, "nodes") && !names(typed, "ntasks") => {
                    needs.tasks = (nodes.min == nodes.max).then_some(most)
                }
                Some(tasks) if tasks != most && !names(typed, "ntasks-per-node") => needs.tasks_per_node = None,
                // The inherited node count gives way to two typed counts that need fewer.
                Some(tasks) if tasks < most && !names(typed, "nodes") && names(typed, "ntasks") => {
                    let count = tasks.div_ceil(each);
                    needs.nodes = Some(NodeCount { min: count, max: count });
                }
                _ => {}
            }
        }
        self.step.exact |= needs.sharing == Sharing::Exclusive;
        needs.sharing = Sharing::Default;
    }

    /// A launcher's one task on each node starts all the ranks there, so a single task's share must not confine it.
    fn make_room_for_launcher(&mut self) {
        self.forget_gpus();
        let needs = &mut self.job.spec.needs;
        (needs.cpus_per_task, needs.cpus_per_gpu, needs.threads_per_core, needs.memory) = (None, None, None, None);
        (self.step.overlap, self.step.exact, self.launch.gpu_bind) = (true, false, None);
    }

    fn check_relative(&self) -> Result<(), Mistake> {
        let of_job = self.environment.get("", "SLURM_JOB_NUM_NODES").and_then(|count| digits::<u32>(count.to_str()?));
        let is_own_job = self
            .launch
            .job
            .is_some_and(|job| self.environment.get("", "SLURM_JOB_ID") == Some(job.to_string().as_ref()));
        match (self.step.first_node, self.job.spec.needs.nodes, of_job.filter(|_| is_own_job)) {
            (Some(first), Some(nodes), Some(all))
                if first.saturating_add(self.job.spec.needs.tasks.unwrap_or(u32::MAX).min(nodes.min)) > all =>
            {
                Err(Mistake::error(format_args!(
                    "--relative and --nodes option incompatible ({first} + {} > {all})",
                    nodes.min
                ))
                .hint("--relative counts the job's nodes from 0"))
            }
            _ => Ok(()),
        }
    }

    fn settle_counts(&mut self) {
        let needs = &mut self.job.spec.needs;
        self.step.exact |= needs.cpus_per_task.or(needs.cpus_per_gpu).or(needs.threads_per_core).is_some();
        let (Some(tasks), Some(NodeCount { min, max })) = (needs.tasks, needs.nodes) else { return };
        if tasks < min {
            self.warnings.push(format!("can't run {tasks} processes on {min} nodes, setting nnodes to {tasks}"));
        }
        needs.nodes = Some(NodeCount { min: min.min(tasks), max: max.min(tasks) });
        let is_too_few = |each: &mut u32| self.tool == Tool::Srun && each.saturating_mul(max) < tasks;
        if let Some(each) = needs.tasks_per_node.take_if(is_too_few) {
            self.warnings.push(format!(
                "can't honor --ntasks-per-node set to {each} which doesn't match the requested tasks {tasks} with the \
                 maximum number of requested nodes {max}. Ignoring --ntasks-per-node."
            ));
        }
    }

    /// With GPUs for each task, or one thread of each core, and no number of tasks, the job's GPUs or nodes give one.
    fn infer_tasks(&mut self) {
        let needs = &mut self.job.spec.needs;
        if needs.tasks.or(needs.tasks_per_node).is_some() {
            return;
        }
        let nodes = needs.nodes.filter(|nodes| nodes.min == nodes.max).map(|nodes| nodes.min);
        if let Some(each) = gpus(needs, Per::Task) {
            let by_gpus = gpus(needs, Per::Job).and_then(|total| u32::try_from(total / each).ok());
            needs.tasks = by_gpus.filter(|&tasks| tasks > 0).or(nodes);
        } else if needs.threads_per_core == Some(1) && needs.tasks_per_gpu.is_none() && self.launch.job.is_none() {
            needs.tasks = nodes;
        }
    }

    /// The fix, if the counts of GPUs contradict each other. A step is left to its job's counts.
    fn gpu_contradiction(&self) -> Option<String> {
        let needs = &self.job.spec.needs;
        let (total, per_task) = (gpus(needs, Per::Job), gpus(needs, Per::Task));
        let has_gpus = needs.gres.iter().any(|need| need.name == GPU) || needs.tasks_per_gpu.is_some();
        let counts_by_gpu = needs.cpus_per_gpu.is_some() || matches!(needs.memory, Some(Memory::PerGpu(_)));
        let knows_tasks = needs.tasks.or(needs.tasks_per_node).is_some() || needs.nodes.is_some() || total.is_some();
        let contradictions = [
            (
                total.zip(needs.nodes).is_some_and(|(total, nodes)| total < nodes.min.into()),
                "--gpus is for the whole job, and must be at least --nodes",
            ),
            (counts_by_gpu && !has_gpus, "--cpus-per-gpu and --mem-per-gpu need GPUs: add --gpus"),
            (
                gpus(needs, Per::Socket).is_some() && needs.min_sockets.is_none(),
                "--gpus-per-socket needs --sockets-per-node",
            ),
            (per_task.is_some() && !knows_tasks && self.tool != Tool::Srun, "--gpus-per-task needs --ntasks or --gpus"),
        ];
        let fix = contradictions.into_iter().find(|(applies, _)| *applies).map(|(_, fix)| fix.into());
        fix.or_else(|| Counts::of(needs).contradiction).filter(|_| self.launch.job.is_none())
    }

    /// What an `srun` inside the job must know to run as was asked.
    fn settle_announcements(&mut self) {
        let needs = self.job.spec.needs.clone();
        let implied = gpus(&needs, Per::Task).map(|each| format!("per_task:{each}"));
        let implied = implied.or_else(|| needs.tasks_per_gpu.map(|tasks| format!("single:{tasks}")));
        self.launch.gpu_bind = self.launch.gpu_bind.take().or(implied);
        let cpus = needs.cpus_per_task.map(|cpus| format!("cpu={cpus}"));
        let per_task: Vec<_> = cpus.into_iter().chain(gres::format(&needs.gres, Per::Task)).collect();
        let plane = self
            .launch
            .distribution
            .and_then(|way| if let Distribution::Plane(size) = way { Some(size) } else { None });
        let per_gpu = needs.memory.and_then(|memory| if let Memory::PerGpu(mb) = memory { Some(mb) } else { None });
        let derived = [
            ("SLURM_TRES_PER_TASK", (!per_task.is_empty()).then(|| per_task.join(","))),
            ("SLURM_TRES_BIND", self.launch.gpu_bind.as_ref().map(|bind| format!("gres/gpu:{bind}"))),
            ("SLURM_THREADS_PER_CORE", needs.threads_per_core.map(|threads| threads.to_string())),
            ("SLURM_CPUS_PER_GPU", needs.cpus_per_gpu.map(|cpus| cpus.to_string())),
            ("SLURM_MEM_PER_GPU", per_gpu.map(|megabytes| megabytes.to_string())),
            ("SLURM_DISTRIBUTION", plane.map(|_| "plane".into())),
            ("SLURM_DIST_PLANESIZE", plane.map(|size| size.to_string())),
            ("SLURM_OPEN_MODE", self.launch.append.map(|append| if append { "a" } else { "t" }.into())),
        ];
        for (name, value) in derived {
            if let Some(value) = value {
                self.announce(name, value);
            }
        }
    }

    fn settle_directory(&mut self) -> Result<(), Mistake> {
        let current = std::env::current_dir();
        if self.launch.work_dir.is_relative() {
            let refuse = |error| {
                Mistake::error(format_args!("getcwd failed: {error}")).hint("change to a directory that exists")
            };
            self.launch.work_dir = current.as_ref().map_err(refuse)?.join(&self.launch.work_dir).components().collect();
        }
        if self.launch.job.is_none() {
            self.announce("SLURM_SUBMIT_DIR", current.unwrap_or_else(|_| self.launch.work_dir.clone()));
            self.announce("SLURM_SUBMIT_HOST", host::name().as_str());
        }
        Ok(())
    }
}

impl Tool {
    /// What Slurm's command puts before the controller's reason.
    pub fn refusal(self) -> &'static str {
        match self {
            Self::Sbatch => "Batch job submission failed",
            Self::Salloc => "Job submit/allocate failed",
            Self::Srun => "Unable to allocate resources",
        }
    }
}

fn check_rivals<'a>(settings: impl Iterator<Item = &'a Setting> + Clone) -> Result<(), Mistake> {
    for (rivals, message) in RIVALS {
        let mut given = settings.clone().filter(|setting| rivals.contains(&setting.option.long));
        let Some(first) = given.next() else { continue };
        if let Some(second) = given.find(|setting| setting.option.long != first.option.long) {
            let place = if second.source == Source::CommandLine { &first.source } else { &second.source };
            let hint = format!("{place}keep one of --{} and --{}", first.option.long, second.option.long);
            return Err(Mistake::fatal(message).hint(hint));
        }
    }
    Ok(())
}

/// Of `--gres` and `--gpus-per-node` the later counts, which is no guess unless they differ in both type and number.
fn check_node_gpus(settings: &[Setting]) -> Result<(), Mistake> {
    let last = |long: &str, parse: fn(&str, Per) -> Result<Vec<GresNeed>, TextError>| {
        let setting = settings.iter().rfind(|setting| setting.option.long == long)?;
        parse(&String::from_utf8_lossy(&setting.value), Per::Node).ok()?.into_iter().find(|need| need.name == GPU)
    };
    match last("gres", gres::parse).zip(last("gpus-per-node", gres::parse_gpus)) {
        Some((one, other)) if one.kind.is_some() != other.kind.is_some() && one.count != other.count => {
            Err(Mistake::error(FailureKind::BadGres)
                .hint("--gres and --gpus-per-node ask for different GPUs; keep one"))
        }
        _ => Ok(()),
    }
}

fn from_variables(tool: Tool, environment: &Environment, typed: &[Setting]) -> Vec<Setting> {
    // Each option searches the variables, so all that no option can read are left out first.
    let environment = environment.for_options();
    if environment.variables.is_empty() {
        return Vec::new();
    }
    let inherits_job = ["SLURM_JOB_ID", "SLURM_JOBID"].iter().any(|name| environment.get("", name).is_some());
    let is_step = tool == Tool::Srun && (inherits_job || names(typed, "jobid"));
    let options =
        all().filter(|option| option.tools.contains(&tool) && !(is_step && NOT_FOR_STEPS.contains(&option.long)));
    let settings = options.filter_map(|option| {
        let set = |(prefix, rest)| Some((environment.get(prefix, rest)?.as_bytes(), [prefix, rest].concat()));
        let (value, name) = option.variables(tool).rev().find_map(set).filter(|_| !names(typed, option.long))?;
        let word = String::from_utf8_lossy(value).to_ascii_lowercase();
        let is_on =
            ["", "yes", "true"].contains(&word.as_str()) || digits::<u32>(&word).is_some_and(|number| number > 0);
        let value = match option.takes {
            Takes::Nothing if !is_on => return None,
            Takes::Value(_) if value.is_empty() => return None,
            _ => value.to_vec(),
        };
        Some(Setting { option, value, source: Source::Variable(name) })
    });
    settings.collect()
}
