//! The thread that takes the loop's orders to the agents' connections, in order, and reads the scripts that go with them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use foldhash::HashMap;

use super::shared::{Outgoing, Shared, lock};
use crate::engine::{Event, LinkId};
use crate::model::link::Order;
use crate::model::{BlobId, Bytes, Context, Name, Payload, codec};
use crate::protocol::agent::Welcome;
use crate::store::Store;

pub enum Delivery {
    Order { link: LinkId, node: Name, order: Order },
    Welcome(LinkId, Box<Welcome>),
    Close(LinkId),
}

/// By the ids of the script and the context.
type Payloads = HashMap<(BlobId, BlobId), Arc<(Bytes, Context)>>;

/// The thread ends when the sender is dropped.
pub fn spawn(shared: Arc<Shared>) -> std::io::Result<Sender<Vec<Delivery>>> {
    let (sender, batches) = mpsc::channel();
    std::thread::Builder::new().name("courier".into()).spawn(move || run(&shared, batches))?;
    Ok(sender)
}

fn run(shared: &Shared, batches: Receiver<Vec<Delivery>>) {
    for batch in batches {
        let mut payloads = Payloads::default();
        for delivery in batch {
            match delivery {
                Delivery::Order { link, node, order } => send_order(shared, link, node, order, &mut payloads),
                Delivery::Welcome(link, welcome) => shared.send(link, Outgoing::Welcome(welcome)),
                Delivery::Close(link) => drop(lock(&shared.links).remove(&link)),
            }
        }
    }
}

fn send_order(shared: &Shared, link: LinkId, node: Name, order: Order, payloads: &mut Payloads) {
    if let Order::Launch(job, _) = &order
        && let Some(ids) = job.payload.as_deref()
        && job.run().is_some_and(|run| run.nodes[0].node == node)
    {
        let (attempt, key) = (job.attempt(), (ids.script, ids.context));
        let payload = match payloads.get(&key) {
            Some(payload) => payload.clone(),
            None => match read_payload(&shared.store, ids) {
                Ok(payload) => payloads.entry(key).or_insert(payload).clone(),
                Err(cause) => return shared.post(Event::ScriptUnreadable { node, link, attempt, cause }),
            },
        };
        shared.send(link, Outgoing::Payload(attempt, payload));
    }
    shared.send(link, Outgoing::Order(order));
}

fn read_payload(store: &Store, ids: &Payload) -> Result<Arc<(Bytes, Context)>, String> {
    let read = |id| match catch_unwind(AssertUnwindSafe(|| store.blob(id))) {
        Ok(Ok(Some(bytes))) => Ok(bytes),
        Ok(Ok(None)) => Err("it is gone".to_owned()),
        Ok(Err(error)) => Err(error.to_string()),
        // redb may panic on a damaged page.
        Err(_) => Err("the store is damaged".to_owned()),
    };
    let context = codec::decode(&read(ids.context)?).map_err(|error| error.to_string())?;
    Ok(Arc::new((read(ids.script)?.into(), context)))
}
