//! The options of a heterogeneous job or step: one set for each component, with `:` or `#SBATCH hetjob` between.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::{Environment, Mistake, Options, Setting, Source, Tool, are_rivals, split};
use crate::model::text::array;
use crate::model::{FailureKind, JobId, MOST_COMPONENTS};

/// The options that hold for later components too, unless those give their own.
const PASSED_ON: &str = "account begin chdir clusters comment deadline dependency distribution epilog error exclude \
    export export-file get-user-env hold ignore-pbs immediate input job-name jobid kill-on-bad-exit label mcs-label \
    mem mpi nice no-kill no-requeue open-mode output priority prolog propagate pty qos quiet quit-on-interrupt \
    requeue reservation signal slurmd-debug task-epilog task-prolog time time-min unbuffered verbose wait wckey";

/// One component's part of a script and of the command line.
#[derive(Clone, Default)]
pub struct Part {
    pub directives: Vec<Setting>,
    pub typed: Vec<Setting>,
    pub command: Vec<OsString>,
}

/// Only `srun` has a command before a `:`. After a script or `salloc`'s command, one is an argument.
pub fn split_parts(tool: Tool, mut words: &[OsString]) -> Result<Vec<Part>, Mistake> {
    let mut parts = Vec::new();
    while parts.len() < MOST_COMPONENTS {
        let (typed, mut command) = split(tool, words, &Source::CommandLine)?;
        let colon = command.iter().position(|word| word == ":").filter(|&at| at == 0 || tool == Tool::Srun);
        words = &words[words.len() - colon.map_or(0, |at| command.len() - at - 1)..];
        command.truncate(colon.unwrap_or(command.len()));
        parts.push(Part { directives: Vec::new(), typed, command });
        if colon.is_none() {
            return Ok(parts);
        }
    }
    Err(too_many())
}

pub fn too_many() -> Mistake {
    Mistake::error(format_args!("a job has at most {MOST_COMPONENTS} components")).hint("join those that are alike")
}

impl Options {
    /// Those of the first component, with the others as its `followers`.
    pub fn gather_all(tool: Tool, mut parts: Vec<Part>, environment: Environment) -> Result<Self, Mistake> {
        for at in 1..parts.len() {
            let before = parts[at - 1].clone();
            parts[at].inherit(before);
        }
        for at in (1..parts.len()).rev() {
            let is_unnamed = tool == Tool::Salloc && parts[at - 1].command.is_empty();
            if parts[at - 1].command.is_empty() {
                parts[at - 1].command = parts[at].command.clone();
            }
            if is_unnamed && !parts[at - 1].names("job-name") {
                parts[at - 1].directives.push(Setting::of("job-name", "interactive", &Source::CommandLine));
            }
        }
        let is_step = ["SLURM_JOB_ID", "SLURM_JOBID"].iter().any(|name| environment.get("", name).is_some());
        let all: Result<Vec<_>, _> = if tool == Tool::Srun && (is_step || parts[0].names("jobid")) {
            in_components(parts)?.into_iter().map(|(group, part)| part.in_job(group, &environment)).collect()
        } else if parts.iter().any(|part| part.groups().is_some_and(|groups| groups != Ok(vec![0]))) {
            Err(Mistake::error("--het-group needs a heterogeneous job to run in")
                .hint("ask for one with `:` between its parts"))
        } else {
            // The last part, which is mostly the only one, takes the variables without a copy.
            let environments = std::iter::repeat_n(environment, parts.len());
            let gather = |(part, environment): (Part, Environment)| {
                Self::gather(tool, part.directives, part.typed, part.command, environment)
            };
            parts.into_iter().zip(environments).map(gather).collect()
        };
        let mut all = all?.into_iter();
        let mut leader = all.next().unwrap_or_default();
        all.try_for_each(|follower| leader.add_follower(follower))?;
        Ok(leader)
    }

    /// What concerns the whole job counts wherever it was written.
    fn add_follower(&mut self, mut follower: Self) -> Result<(), Mistake> {
        let (own, theirs) = (&mut self.job, &mut follower.job);
        (own.hold, own.begin) = (own.hold || theirs.hold, own.begin.max(theirs.begin));
        own.array = own.array.take().or(theirs.array.take());
        if own.dependency.clauses.is_empty() {
            own.dependency = std::mem::take(&mut theirs.dependency);
        } else if theirs.dependency != own.dependency && !theirs.dependency.clauses.is_empty() {
            if own.dependency.any || theirs.dependency.any {
                return Err(Mistake::error(FailureKind::BadDependency)
                    .hint("give a dependency with `?` once, for all components"));
            }
            theirs.dependency.clauses.retain(|clause| !own.dependency.clauses.contains(clause));
            own.dependency.clauses.append(&mut theirs.dependency.clauses);
        }
        self.batch.wrap = self.batch.wrap.take().or(follower.batch.wrap.clone());
        self.batch.parsable |= follower.batch.parsable;
        self.batch.wait |= follower.batch.wait;
        self.launch.no_shell |= follower.launch.no_shell;
        self.test_only |= follower.test_only;
        self.warnings.append(&mut follower.warnings);
        self.hints.extend(Vec::from_iter(follower.hints.drain(..).filter(|hint| !self.hints.contains(hint))));
        self.followers.push(follower);
        Ok(())
    }

    /// Itself, and then its followers.
    pub fn components(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.followers)
    }
}

/// Each component that the step is to run in, in order, with its options. `None` where nothing speaks of components.
fn in_components(parts: Vec<Part>) -> Result<Vec<(Option<u32>, Part)>, Mistake> {
    let (mut chosen, is_alone) = (Vec::new(), parts.len() == 1);
    for (position, part) in (0..).zip(parts) {
        match part.groups().transpose()? {
            None if is_alone => return Ok(vec![(None, part)]),
            groups => chosen.extend(groups.unwrap_or(vec![position]).into_iter().map(|it| (Some(it), part.clone()))),
        }
    }
    chosen.sort_by_key(|(group, _)| *group);
    if chosen.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(Mistake::error("Duplicate hetjob groups in single srun not supported")
            .hint("name each component once, or use --multi-prog"));
    }
    Ok(chosen)
}

impl Part {
    fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.directives.iter().chain(&self.typed)
    }

    fn names(&self, long: &str) -> bool {
        self.settings().any(|setting| setting.option.long == long)
    }

    fn inherit(&mut self, before: Self) {
        let own: Vec<_> = self.settings().map(|setting| setting.option.long).collect();
        let passes = |setting: &Setting| {
            let long = setting.option.long;
            PASSED_ON.split_whitespace().any(|each| each == long)
                && !own.iter().any(|own| *own == long || are_rivals(own, long))
        };
        self.directives.splice(..0, before.directives.into_iter().filter(passes));
        self.typed.splice(..0, before.typed.into_iter().filter(passes));
    }

    fn groups(&self) -> Option<Result<Vec<u32>, Mistake>> {
        let given = self.typed.iter().rfind(|setting| setting.option.long == "het-group")?;
        let groups = array::parse(&String::from_utf8_lossy(&given.value)).ok().map(|list| list.tasks);
        let groups =
            groups.filter(|groups| groups.ranges().last().is_some_and(|last| (last.1 as usize) < MOST_COMPONENTS));
        let refuse = || Mistake::error("Invalid --het-group specification").hint("write components as 0,2 or 0-2");
        Some(groups.map(|groups| groups.iter().collect()).ok_or_else(refuse))
    }

    fn in_job(self, group: Option<u32>, environment: &Environment) -> Result<Options, Mistake> {
        let environment = environment.of_component(group.unwrap_or(0));
        let mut options = Options::gather(Tool::Srun, self.directives, self.typed, self.command, environment)?;
        options.step.component = group;
        options.launch.job = options.launch.job.map(|job| JobId(job.0.saturating_add(group.unwrap_or(0))));
        Ok(options)
    }
}

impl Environment {
    /// With the variables of that component in place of the leader's, but for the job's id.
    fn of_component(&self, group: u32) -> Self {
        let (mut environment, suffix) = (self.clone(), format!("_HET_GROUP_{group}"));
        if group > 0 {
            let is_id = |name: &[u8]| matches!(name, b"SLURM_JOB_ID" | b"SLURM_JOBID");
            let is_leaders =
                |name: &OsString| name.to_str().is_some_and(|name| self.get(name, "_HET_GROUP_0").is_some());
            environment.variables.retain(|(name, _)| is_id(name.as_bytes()) || !is_leaders(name));
            for (name, value) in &self.variables {
                if let Some(name) =
                    name.to_str().and_then(|name| name.strip_suffix(&suffix)).filter(|it| !is_id(it.as_bytes()))
                {
                    environment.variables.retain(|(each, _)| each != name);
                    environment.variables.push((name.into(), value.clone()));
                }
            }
        }
        environment
    }
}
