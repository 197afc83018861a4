//! Who may make each request, and how large it may be.

use crate::config::Config;
use crate::model::{Caller, Failure, check_crontab, check_named};
use crate::protocol::requests::Request;
use crate::scheduler::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    /// It tells nothing about anyone, or acts only in the caller's own name.
    Anyone,
    /// Anyone may ask, and the answer leaves out what `PrivateData` keeps from them.
    Filtered,
    /// The scheduler decides for each job or account that it touches.
    ByOwnership,
    Operator,
    Admin,
    /// Only root and `SlurmUser`, since it hands over everyone's scripts and environments, or queues jobs as anyone.
    Superuser,
}

/// A new request does not compile until it has its line here.
fn required(request: &Request) -> Access {
    use Request::*;
    match request {
        Ping(_) | Submit(_) | Estimate(_) | Locate(_) | ListLicenses(_) | ShowConfig(_) => Access::Anyone,
        ListControllers(_) => Access::Anyone,
        TakeOver(_) => Access::Admin,
        Recover(_) => Access::Superuser,
        ListJobs(_) | ListBriefly(_) | ListHistory(_) | ListNodes(_) | ListReservations(_) => Access::Filtered,
        AccountsQuery(_) | ListPriorities(_) | Explain(_) | ShowPlan(_) | WatchJob(_) => Access::Filtered,
        ListStarts(_) | ListQueue(_) => Access::Filtered,
        Diagnose(diagnose) if !diagnose.reset => Access::Filtered,
        ActOnJobs(_) | CreateStep(_) | Attach(_) | ReadScript(_) | ReadEnvironment(_) | AccountsEdit(_) => {
            Access::ByOwnership
        }
        ReadTrail(_) => Access::Filtered,
        ReservationEdit(edit) if matches!(**edit, crate::model::edits::ReservationEdit::Delete(_)) => {
            Access::ByOwnership
        }
        ReadCrontab(_) | Adopt(_) => Access::ByOwnership,
        SetCrontab(asked) if asked.owner.is_none() => Access::Anyone,
        SetCrontab(_) => Access::Superuser,
        MembershipEdit(_) | SetLogLevel(_) => Access::Admin,
        ReservationEdit(_) | Diagnose(_) => Access::Operator,
        NodeEdit(_) | PartitionEdit(_) | Reconfigure(_) | Shutdown(_) => Access::Admin,
        Backup(_) | Import(_) => Access::Superuser,
        CreateToken(_) | WithToken(_) | Identify(_) => Access::Anyone,
    }
}

pub fn check(state: &State, caller: &Caller, request: &Request) -> Result<(), Failure> {
    let who = match required(request) {
        Access::Operator if !state.is_operator(caller) => "root, SlurmUser or an operator",
        Access::Admin if !state.is_admin(caller) => "root, SlurmUser or an administrator",
        Access::Superuser if !is_superuser(&state.config, caller) => "root or SlurmUser",
        _ => return check_bounds(request),
    };
    Err(Failure::invalid_user(format!("only {who} may do that")))
}

pub fn is_superuser(config: &Config, caller: &Caller) -> bool {
    caller.user.uid == 0 || caller.user.name == config.controller.admin_user
}

fn check_bounds(request: &Request) -> Result<(), Failure> {
    match request {
        Request::Submit(asked) => asked.job.check_bounds(),
        Request::CreateStep(asked) if !asked.others.is_empty() => {
            crate::model::check_named(asked.others.len(), 0)?;
            asked.others.iter().map(|(_, spec)| spec).chain([&asked.spec]).try_for_each(|spec| spec.check_bounds())
        }
        Request::Estimate(asked) => asked.0.check_bounds(),
        Request::CreateStep(asked) => asked.spec.check_bounds(),
        Request::ActOnJobs(asked) => asked.filter.check_bounds().and_then(|()| asked.action.check_bounds()),
        Request::ListJobs(asked) => asked.filter.check_bounds(),
        Request::ListBriefly(asked) => asked.0.filter.check_bounds(),
        Request::ListQueue(asked) => asked.jobs.filter.check_bounds(),
        Request::ListStarts(asked) => asked.0.filter.check_bounds(),
        Request::ListHistory(asked) => asked.filter.check_bounds(),
        Request::ListPriorities(asked) => check_named(asked.jobs.len(), asked.users.len() + asked.partitions.len()),
        Request::SetCrontab(asked) => {
            check_crontab(asked.text.as_deref().unwrap_or_default(), asked.jobs.len())?;
            asked.jobs.iter().try_for_each(|entry| entry.job.check_bounds())
        }
        Request::SetLogLevel(asked) => check_named(0, asked.nodes.len()),
        Request::MembershipEdit(edit) => edit.check_bounds(),
        Request::Import(slice) => slice.check_bounds(),
        Request::NodeEdit(edit) => edit.check_bounds(),
        Request::PartitionEdit(edit) => edit.check_bounds(),
        Request::ReservationEdit(edit) => edit.check_bounds(),
        Request::AccountsEdit(edit) => edit.check_bounds(),
        _ => Ok(()),
    }
}
