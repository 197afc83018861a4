//! The numbers in the `slurm` table, and what each return code tells the user.

use super::values::Datum::{self, Integer, Real};
use super::values::{INFINITE, MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL8, NO_VAL16, NO_VAL64};
use crate::model::{Failure, FailureKind};

type Refusal = fn() -> FailureKind;

/// With Slurm's numbers, which some scripts return as they are.
#[rustfmt::skip]
const ERRORS: &[(&str, i64, Refusal)] = &[
    ("ESLURM_INVALID_PARTITION_NAME", 2000, || FailureKind::NoSuchPartition),
    ("ESLURM_DEFAULT_PARTITION_NOT_SET", 2001, || FailureKind::NoDefaultPartition),
    ("ESLURM_ACCESS_DENIED", 2002, || FailureKind::Denied),
    ("ESLURM_JOB_MISSING_REQUIRED_PARTITION_GROUP", 2003, || FailureKind::GroupNotAllowed),
    ("ESLURM_REQUESTED_NODES_NOT_IN_PARTITION", 2004, || other("Requested nodes not in this partition")),
    ("ESLURM_TOO_MANY_REQUESTED_CPUS", 2005, || FailureKind::TooManyCpus),
    ("ESLURM_INVALID_NODE_COUNT", 2006, || FailureKind::BadNodeCount),
    ("ESLURM_JOB_MISSING_SIZE_SPECIFICATION", 2008, || other("Job size specification needs to be provided")),
    ("ESLURM_JOB_SCRIPT_MISSING", 2009, || other("Job script not specified")),
    ("ESLURM_USER_ID_MISSING", 2010, || other("Invalid user id")),
    ("ESLURM_PATHNAME_TOO_LONG", 2012, || other("Pathname of a file, directory or other parameter too long")),
    ("ESLURM_REQUESTED_NODE_CONFIG_UNAVAILABLE", 2014, || FailureKind::NeverFits),
    ("ESLURM_REQUESTED_PART_CONFIG_UNAVAILABLE", 2015, || other("Requested partition configuration not available now")),
    ("ESLURM_NODES_BUSY", 2016, || FailureKind::Busy),
    ("ESLURM_INVALID_JOB_ID", 2017, || FailureKind::NoSuchJob),
    ("ESLURM_INVALID_NODE_NAME", 2018, || FailureKind::NoSuchNode),
    ("ESLURM_BAD_TASK_COUNT", 2025, || other("Task count specification invalid")),
    ("ESLURM_INVALID_FEATURE", 2029, || FailureKind::BadFeature),
    ("ESLURM_NOT_SUPPORTED", 2036, || other("Requested operation not supported on this system")),
    ("ESLURM_DISABLED", 2037, || FailureKind::Disabled),
    ("ESLURM_DEPENDENCY", 2038, || FailureKind::BadDependency),
    ("ESLURM_BATCH_ONLY", 2039, || other("Only batch jobs are accepted or processed")),
    ("ESLURM_INVALID_TASK_MEMORY", 2044, || FailureKind::BadMemory),
    ("ESLURM_INVALID_ACCOUNT", 2045, || FailureKind::BadAccount),
    ("ESLURM_INVALID_LICENSES", 2048, || FailureKind::BadLicense),
    ("ESLURM_ACCOUNTING_POLICY", 2050, || other(&FailureKind::OverLimit(String::new()).to_string())),
    ("ESLURM_INVALID_TIME_LIMIT", 2051, || FailureKind::BadTimeLimit),
    ("ESLURM_RESERVATION_ACCESS", 2052, || FailureKind::ReservationDenied),
    ("ESLURM_RESERVATION_INVALID", 2053, || FailureKind::BadReservation),
    ("ESLURM_INVALID_TIME_VALUE", 2054, || other("Invalid time specified")),
    ("ESLURM_INVALID_WCKEY", 2057, || other("Invalid wckey specification")),
    ("ESLURM_INVALID_QOS", 2066, || FailureKind::BadQos),
    ("ESLURM_INVALID_CPU_COUNT", 2069, || other("CPU count specification invalid")),
    ("ESLURM_PARTITION_NOT_AVAIL", 2070, || FailureKind::PartitionClosed),
    ("ESLURM_INVALID_GRES", 2072, || other(&FailureKind::BadGres.to_string())),
    ("ESLURM_INVALID_ARRAY", 2078, || FailureKind::BadArray),
    ("ESLURM_MISSING_TIME_LIMIT", 8000, || other("Time limit specification required, but not provided")),
];

fn other(text: &str) -> FailureKind {
    FailureKind::Other(text.into())
}

pub fn constants() -> impl Iterator<Item = (&'static str, Datum)> {
    let numbers = [
        ("SUCCESS", 0),
        ("ERROR", -1),
        ("FAILURE", -1),
        ("SLURM_ERROR", -1),
        ("NO_VAL", NO_VAL),
        ("NO_VAL16", NO_VAL16),
        ("NO_VAL8", NO_VAL8),
        ("INFINITE", INFINITE),
        ("NICE_OFFSET", NICE_OFFSET),
        ("JOB_SHARED_NONE", 0),
        ("JOB_SHARED_OK", 1),
        ("JOB_SHARED_USER", 2),
        ("MAIL_JOB_BEGIN", 1),
        ("MAIL_JOB_END", 1 << 1),
        ("MAIL_JOB_FAIL", 1 << 2),
        ("MAIL_JOB_REQUEUE", 1 << 3),
        ("MAIL_JOB_TIME100", 1 << 4),
        ("MAIL_JOB_TIME90", 1 << 5),
        ("MAIL_JOB_TIME80", 1 << 6),
        ("MAIL_JOB_TIME50", 1 << 7),
        ("MAIL_JOB_STAGE_OUT", 1 << 8),
        ("MAIL_INVALID_DEPEND", 1 << 10),
    ];
    let integers = numbers.into_iter().chain(ERRORS.iter().map(|&(name, code, _)| (name, code)));
    let reals = [("NO_VAL64", NO_VAL64), ("INFINITE64", NO_VAL64), ("MEM_PER_CPU", MEM_PER_CPU)];
    integers.map(|(name, number)| (name, Integer(number))).chain(reals.map(|(name, number)| (name, Real(number))))
}

/// `None` for success.
pub fn refusal(code: i64) -> Option<Failure> {
    let kind = match ERRORS.iter().find(|(_, known, _)| *known == code) {
        _ if code == 0 => return None,
        Some((.., kind)) => kind(),
        None if code == -1 => other("Unspecified error"),
        None => other(&format!("Unknown error {code}")),
    };
    Some(kind.because("this is a rule of the site's job_submit.lua"))
}
