//! A step's part in one component of its job, which for most jobs is all of it.

use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::multi_prog::Programs;
use super::{bindings, layout};
use crate::commands::run::sbcast;
use crate::commands::submit::options::{Distribution, Options};
use crate::model::{Bytes, StepId};
use crate::protocol::requests::{Attach, CreatedStep};
use crate::protocol::step::{Launch, Narration};

/// All that can be checked before anything is asked of the controller.
pub struct Part<'a> {
    pub options: &'a Options,
    programs: Programs,
    /// What is the same for every node.
    launch: Launch,
    /// The program, if it is to be sent to the nodes.
    broadcast: Option<File>,
}

impl<'a> Part<'a> {
    pub fn new(options: &'a Options) -> anyhow::Result<Self> {
        anyhow::ensure!(!options.command.is_empty(), "No command given to execute.");
        let (asked, needs) = (&options.launch, options.step_spec().needs);
        let bytes = |path: &Path| Bytes::from(path.as_os_str().as_bytes());
        let narration = Narration {
            cpu_binding: asked.cpu_bind.as_deref().is_some_and(bindings::is_verbose),
            gpu_binding: asked.gpu_bind.as_deref().is_some_and(bindings::is_verbose),
            level: asked.node_log_level.clone(),
            stopped_tasks: asked.stopped_tasks,
        };
        let launch = Launch {
            narration: Some(narration).filter(|narration| *narration != Narration::default()),
            context: crate::model::Context { arguments: Vec::new(), ..options.context() },
            work_dir: bytes(&asked.work_dir),
            label: asked.label,
            unbuffered: asked.unbuffered,
            cpus_per_task: needs.cpus_per_task,
            tasks_per_node: needs.tasks_per_node,
            cpu_binding: bindings::of_cpus(asked.cpu_bind.as_deref().unwrap_or(""))?,
            gpu_binding: bindings::of_gpus(asked.gpu_bind.as_deref().unwrap_or(""))?,
            task_prolog: asked.task_prolog.as_deref().map(bytes),
            task_epilog: asked.task_epilog.as_deref().map(bytes),
            keep_job_counts: asked.preserve_env,
            ..Launch::default()
        };
        let broadcast = asked.broadcast.as_ref().map(|_| open_program(options)).transpose()?;
        Ok(Self { options, programs: Programs::new(&options.command, asked.multi_prog)?, launch, broadcast })
    }

    /// The ranks on each node, counted from 0 in this part.
    pub fn ranks(&self, created: &CreatedStep) -> Vec<Vec<u32>> {
        let (asked, nodes) = (&self.options.launch, &created.step.nodes);
        match asked.distribution.unwrap_or(Distribution::Block) {
            Distribution::Arbitrary if !asked.hosts.is_empty() => layout::as_listed(nodes, &asked.hosts),
            way => layout::number(&Vec::from_iter(nodes.iter().map(|grant| grant.tasks)), way),
        }
    }

    /// What each node is told, with `first` as the rank of the part's first task. Sends the program, if that is asked.
    pub fn launches(
        &self,
        created: &CreatedStep,
        first: u32,
        streams: &Launch,
    ) -> anyhow::Result<Vec<(Attach, Launch)>> {
        let (attempt, step) = (created.job.attempt(), StepId::Numbered(created.step.number));
        let Launch { append, stdin, stdout, stderr, terminal, .. } = streams.clone();
        let shared = Launch { append, stdin, stdout, stderr, terminal, ..self.launch.clone() };
        let (mut launches, mut copies) = (Vec::new(), Vec::new());
        for (grant, ranks) in created.step.nodes.iter().zip(self.ranks(created)) {
            let mut programs = self.programs.of(&ranks)?;
            if let Some(asked) = &self.options.launch.broadcast {
                let name = || format!("slurm_bcast_{}.{step}_{}", attempt.job, grant.node).into();
                let copy = sbcast::in_directory(&self.options.launch.work_dir.join(asked), name)?;
                programs.iter_mut().for_each(|line| line[0] = copy.clone().into_os_string().into_vec().into());
                copies.push((attempt, grant.node.clone(), copy));
            }
            let ranks = ranks.into_iter().map(|rank| first + rank).collect();
            launches.push((
                Attach { node: grant.node.clone(), attempt, step },
                Launch { ranks, programs, ..shared.clone() },
            ));
        }
        self.broadcast.as_ref().map(|file| sbcast::send(file, copies, true, true)).transpose()?;
        Ok(launches)
    }
}

/// Looks where the node would have.
fn open_program(options: &Options) -> anyhow::Result<File> {
    anyhow::ensure!(
        !options.launch.multi_prog,
        "--bcast sends one program, and cannot go with --multi-prog; use sbcast"
    );
    let program = PathBuf::from(&options.command[0]);
    let path = std::env::var_os("PATH").filter(|_| !program.as_os_str().as_bytes().contains(&b'/')).unwrap_or_default();
    let on_path = std::env::split_paths(&path).map(|directory| directory.join(&program)).find(|found| found.is_file());
    sbcast::open(&on_path.unwrap_or_else(|| options.launch.work_dir.join(&program)))
}
