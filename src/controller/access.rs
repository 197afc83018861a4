//! Who may make each request.

use crate::model::{Caller, Failure, FailureKind};
use crate::protocol::requests::Request;
use crate::scheduler::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It tells nothing about anyone, or acts only in the caller's own name.
    Anyone,
    /// Anyone may ask, and the answer leaves out what `PrivateData` keeps from them.
    Filtered,
    /// The scheduler decides for each job or account that it touches.
    ByOwnership,
    Operator,
    Admin,
    /// Only root and `SlurmUser`, since it hands over everyone's scripts and environments.
    Superuser,
}

/// A new request does not compile until it has its line here.
pub fn required(request: &Request) -> Access {
    use Request::*;
    match request {
        Ping(_) | Submit(_) | Estimate(_) | Locate(_) | ListLicenses(_) | ShowConfig(_) => Access::Anyone,
        ListJobs(_) | ListHistory(_) | ListNodes(_) | ListReservations(_) => Access::Filtered,
        AccountsQuery(_) | ListPriorities(_) | Explain(_) | ShowPlan(_) => Access::Filtered,
        Diagnose(diagnose) if !diagnose.reset => Access::Filtered,
        ActOnJobs(_) | WatchJob(_) | CreateStep(_) | Attach(_) | ReadScript(_) | AccountsEdit(_) => Access::ByOwnership,
        ReservationEdit(_) | Diagnose(_) => Access::Operator,
        NodeEdit(_) | PartitionEdit(_) | Reconfigure(_) | Shutdown(_) => Access::Admin,
        Backup(_) => Access::Superuser,
    }
}

pub fn check(state: &State, caller: &Caller, request: &Request) -> Result<(), Failure> {
    let is_superuser = caller.user.uid == 0 || caller.user.name == state.config.controller.admin_user;
    let who = match required(request) {
        Access::Operator if !state.is_operator(caller) => "root, SlurmUser or an operator",
        Access::Admin if !state.is_admin(caller) => "root, SlurmUser or an administrator",
        Access::Superuser if !is_superuser => "root or SlurmUser",
        _ => return Ok(()),
    };
    Err(FailureKind::Other("Invalid user id".into()).because(format!("only {who} may do that")))
}
