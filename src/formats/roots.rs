//! The types that are stored or sent as a whole, and that outlive a release.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tracer::Tracer;
use super::values::named;
use crate::config::Sources;
use crate::directory::Identity;
use crate::model::accounts::AccountsEdit;
use crate::model::codec::{self, NewFields, TooNewToWrite, Version};
use crate::model::edits::*;
use crate::model::{Context, Failure, Job, Step};
use crate::node::{Entry, FromShepherd, ToShepherd};
use crate::protocol::accounts::*;
use crate::protocol::agent::{FromAgent, Hello, Relayed, ToAgent, Welcome};
use crate::protocol::requests::*;
use crate::protocol::step::{FromStep, Purpose, StepProcess, TaskSample, ToStep};
use crate::protocol::tunnel::Visit;
use crate::protocol::versions::Offer;
use crate::scheduler::{Record, RecordKey};
use crate::store::Writes;

pub struct Root {
    pub name: &'static str,
    /// Encoded in the current version.
    pub samples: fn(&mut Tracer) -> Vec<Vec<u8>>,
    pub read: fn(&[u8]) -> Read,
}

pub struct Read {
    pub value: serde_json::Value,
    /// In the version that it was read from.
    pub written_again: Result<Vec<u8>, TooNewToWrite>,
}

fn root<T: Serialize + DeserializeOwned>(name: &'static str) -> Root {
    let samples = |tracer: &mut Tracer| tracer.samples::<T>().iter().map(codec::encode).collect();
    let read = |bytes: &[u8]| {
        let value: T = codec::decode(bytes).unwrap_or_else(|error| {
            panic!("{} of format {}: {error}\n{}", std::any::type_name::<T>(), bytes[0], super::shapes::RULES)
        });
        let mut again = Vec::new();
        let written = codec::encode_onto(Version::of(bytes), NewFields::Refuse, &value, &mut again);
        Read { value: named(&value), written_again: written.map(|()| again) }
    };
    Root { name, samples, read }
}

pub fn roots() -> Vec<Root> {
    type Greeting = Result<Welcome, Failure>;
    macro_rules! plain {
        ($($type:ident)*) => { vec![$(root::<$type>(stringify!($type))),*] };
    }
    macro_rules! answers {
        ($($request:ident -> $answer:ty,)*) => {
            [$(root::<Answer<<$request as Ask>::Answer>>(concat!("AnswerTo", stringify!($request)))),*]
        };
    }
    let mut roots = plain! {
        Job Step Record RecordKey Context Request Offer Hello Greeting Relayed FromAgent ToAgent Visit Purpose ToStep
        FromStep TaskSample Entry ToShepherd FromShepherd Identity StepProcess Sources Writes
    };
    roots.extend(crate::protocol::requests::each_request!(answers));
    roots
}

pub fn root_named(name: &str) -> Root {
    roots().into_iter().find(|root| root.name == name).unwrap_or_else(|| panic!("{name} is no longer stored or sent"))
}
