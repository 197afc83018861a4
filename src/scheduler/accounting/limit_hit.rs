//! Why the accounts keep a job from starting, in Slurm's word and in a sentence.

use std::fmt;

use crate::model::accounts::{AssociationKey, Bound, Limit, Measure, Scope};
use crate::model::{Failure, FailureKind, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct LimitHit {
    /// The pending reason.
    pub reason: Name,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Excess(Box<Excess>),
    /// The job may not use its account, QOS or partition, for the reason given.
    Barred(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    pub owner: Owner,
    /// With any factor applied.
    pub bound: Bound,
    /// By other jobs.
    pub used: u64,
    pub wanted: u64,
}

/// Who carries a limit.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Association(AssociationKey),
    Qos(Name),
}

impl LimitHit {
    pub(super) fn barred(reason: &str, why: String) -> Self {
        Self { reason: reason.into(), cause: Cause::Barred(why) }
    }

    pub(super) fn into_refusal(self) -> Failure {
        FailureKind::OverLimit(self.reason.to_string()).because(self.to_string())
    }
}

impl From<Excess> for LimitHit {
    fn from(excess: Excess) -> Self {
        let Bound { limit, resource, .. } = &excess.bound;
        Self {
            reason: reason(matches!(excess.owner, Owner::Qos(_)), *limit, resource),
            cause: Cause::Excess(Box::new(excess)),
        }
    }
}

fn reason(is_qos: bool, limit: Limit, resource: &str) -> Name {
    let owner = if is_qos { "QOS" } else { "Assoc" };
    let word = match resource.split('/').next().unwrap_or_default() {
        "cpu" => "Cpu",
        "mem" if is_qos && limit != Limit::GrpTres => "Memory",
        "mem" => "Mem",
        "node" => "Node",
        "energy" => "Energy",
        "billing" => "Billing",
        "gres" => "GRES",
        "license" => "License",
        _ => "Unknown",
    };
    let tail = |resources: &[&str]| if resources.contains(&resource) { "Limit" } else { "" };
    let per_user = if is_qos { "PerUser" } else { "" };
    match limit {
        Limit::GrpJobs | Limit::GrpAccrue => format!("{owner}GrpJobsLimit"),
        Limit::GrpSubmit => format!("{owner}GrpSubmitJobsLimit"),
        Limit::GrpWall => format!("{owner}GrpWallLimit"),
        Limit::AccountJobs | Limit::AccountAccrue => "MaxJobsPerAccount".into(),
        Limit::AccountSubmit => "MaxSubmitJobsPerAccount".into(),
        Limit::MaxJobs | Limit::MaxAccrue => format!("{owner}MaxJobs{per_user}Limit"),
        Limit::MaxSubmit => format!("{owner}MaxSubmitJob{per_user}Limit"),
        Limit::MaxWall => format!("{owner}MaxWallDurationPerJobLimit"),
        Limit::GrpMinutes if resource == "cpu" => format!("{owner}GrpCPUMinutesLimit"),
        Limit::GrpMinutes => format!("{owner}Grp{word}Minutes"),
        Limit::GrpTres => format!("{owner}Grp{word}{}", tail(&["cpu", "mem", "node"])),
        Limit::GrpRunMinutes if resource == "cpu" => format!("{owner}GrpCPURunMinutesLimit"),
        Limit::GrpRunMinutes => format!("{owner}Grp{word}RunMinutes"),
        Limit::MaxMinutes => format!("{owner}Max{word}MinutesPerJob{}", tail(&["cpu"])),
        Limit::MaxTres => format!("{owner}Max{word}PerJob{}", tail(&["cpu", "node"])),
        Limit::MaxPerNode => format!("{owner}Max{word}PerNode"),
        Limit::MinTres if resource == "cpu" => "QOSMinCpuNotSatisfied".into(),
        Limit::MinTres => format!("QOSMin{word}"),
        Limit::AccountTres => format!("Max{word}PerAccount"),
        Limit::UserTres => format!("QOSMax{word}PerUser{}", tail(&["cpu", "node"])),
        Limit::AccountRunMinutes => format!("Max{word}RunMinsPerAccount"),
        Limit::UserRunMinutes => format!("Max{word}RunMinsPerUser"),
        Limit::MinPriority => "Priority".into(),
    }
    .into()
}

impl fmt::Display for LimitHit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.cause {
            Cause::Excess(excess) => excess.fmt(f),
            Cause::Barred(why) => f.write_str(why),
        }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { owner, bound: Bound { limit, resource, value }, used, wanted } = self;
        match owner {
            Owner::Association(key) => write!(f, "{key}")?,
            Owner::Qos(name) => write!(f, "QOS {name}")?,
        }
        let (things, thing) = match resource.as_str() {
            "cpu" => ("CPUs", "CPU"),
            "mem" => ("MB of memory", "MB"),
            "node" => ("nodes", "node"),
            other => (other, other),
        };
        match limit.measure() {
            Measure::Running => write!(f, " allows {value} running jobs"),
            Measure::Submitted | Measure::Accruing => write!(f, " allows {value} queued or running jobs"),
            Measure::Wall => write!(f, " allows {value} minutes"),
            Measure::Held => write!(f, " allows {value} {things}"),
            Measure::HeldPerNode => write!(f, " allows {value} {things} on a node"),
            Measure::Least | Measure::Threshold => write!(f, " requires {value} {things}"),
            Measure::Minutes => write!(f, " allows {value} {thing}-minutes"),
            Measure::RunMinutes => write!(f, " allows {value} {thing}-minutes still to run"),
        }?;
        let (whom, suffix) = match (limit.scope(), owner) {
            (Scope::Job, _) => return write!(f, " for each job ({}), and this job asks for {wanted}", limit.name()),
            (Scope::User, Owner::Qos(_)) => {
                (" for each user", if limit.name().ends_with("User") { "" } else { "PerUser" })
            }
            (Scope::Account, _) => (" for each account", ""),
            _ => ("", ""),
        };
        write!(f, "{whom} ({}{suffix}); {used} are taken, and this job needs {wanted}", limit.name())
    }
}
