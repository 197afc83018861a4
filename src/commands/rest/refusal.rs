//! Why a request failed, with the number and the status that Slurm's clients know it by.

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::commands::Verbatim;
use crate::commands::submit::options::Mistake;
use crate::model::text::TextError;
use crate::model::{Failure, FailureKind};

#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    pub number: i32,
    pub error: String,
    /// The cause and the fix.
    pub description: String,
}

impl Refusal {
    /// The body is no JSON, or is over a limit.
    pub fn unreadable(description: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, 9001, "Unable to parse request", description)
    }

    /// A parameter makes no sense, or names nothing.
    pub fn bad_query(description: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, 9000, "Query empty or not RFC7320 compliant", description)
    }

    /// A field of the body makes no sense.
    pub fn bad_field(description: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, 9202, "Unable to convert Data type", description)
    }

    /// Slurm says that it has no such node with the status of success.
    pub fn no_such_node(name: &str) -> Self {
        Self::new(StatusCode::OK, 2018, FailureKind::NoSuchNode, format_args!("Failure to query node {name}"))
    }

    fn new(status: StatusCode, number: i32, error: impl ToString, description: impl ToString) -> Self {
        Self { status, number, error: error.to_string(), description: description.to_string() }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn json(&self, source: &str) -> Value {
        json!({"description": self.description, "error_number": self.number, "error": self.error, "source": source})
    }
}

impl From<Failure> for Refusal {
    fn from(Failure { kind, detail, messages }: Failure) -> Self {
        let detail = Vec::from_iter(messages.into_iter().chain((!detail.is_empty()).then_some(detail))).join("\n");
        let status = match kind {
            FailureKind::NoSuchJob => StatusCode::NOT_FOUND,
            FailureKind::BadToken => StatusCode::UNAUTHORIZED,
            FailureKind::Unreachable => StatusCode::BAD_GATEWAY,
            FailureKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let description = if detail.is_empty() { kind.to_string() } else { detail };
        Self::new(status, number(&kind), kind, description)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        match (error.downcast_ref::<Failure>(), error.downcast_ref::<Verbatim>()) {
            (Some(failure), _) => failure.clone().into(),
            (_, Some(Verbatim { line, hint })) => Self::bad_query(format_args!("{line}: {hint}")),
            _ => Self::bad_query(format_args!("{error:#}")),
        }
    }
}

impl From<Mistake> for Refusal {
    fn from(mistake: Mistake) -> Self {
        let lines = mistake.lines.iter().map(|line| line.split_once(": ").map_or(line.as_str(), |(_, rest)| rest));
        let error = lines.collect::<Vec<_>>().join(" ");
        let description = if mistake.hint.is_empty() { error.clone() } else { format!("{error}: {}", mistake.hint) };
        Self { error, ..Self::bad_field(description) }
    }
}

impl From<TextError> for Refusal {
    fn from(error: TextError) -> Self {
        Self::bad_query(error)
    }
}

fn number(kind: &FailureKind) -> i32 {
    use FailureKind::*;
    match kind {
        QueueFull => libc::EAGAIN,
        BadToken => 1007,
        Unreachable => 1800,
        NoSuchPartition => 2000,
        NoDefaultPartition => 2001,
        Denied => 2002,
        GroupNotAllowed => 2003,
        TooManyCpus => 2005,
        BadNodeCount => 2006,
        Other(words) if words == "Invalid user id" => 2010,
        NeverFits => 2014,
        Busy => 2016,
        NoSuchJob => 2017,
        NoSuchNode => 2018,
        AlreadyDone => 2021,
        StillPending => 2024,
        BadNodeState => 2028,
        BadFeature => 2029,
        Disabled => 2037,
        BadDependency => 2038,
        BadMemory => 2044,
        BadAccount => 2045,
        BadLicense => 2048,
        OverLimit(_) => 2050,
        BadTimeLimit => 2051,
        ReservationDenied => 2052,
        BadReservation => 2053,
        ReservationBusy => 2055,
        ReservationOverlap => 2058,
        BadQos => 2066,
        PartitionClosed => 2070,
        BadGres => 2072,
        NotPending => 2073,
        TimedOut => 5004,
        _ => -1,
    }
}
