//! One request being answered: its turn at the threads and the loop, and its frames.

use std::io;
use std::sync::Arc;

use serde::Serialize;

use super::queries;
use super::reply::{Duplex, pack_last, pack_part, send};
use super::shared::{Shared, Snapshot, stopping};
use super::users::Allowance;
use crate::engine::{Command, Operation, Reply, bug};
use crate::model::codec::Version;
use crate::model::edits::JobEdit;
use crate::model::{Caller, Failure, Name};
use crate::protocol::requests::Ask;

pub struct Exchange<'a> {
    pub shared: &'a Arc<Shared>,
    pub caller: Arc<Caller>,
    pub allowance: &'a Allowance,
    pub stream: &'a mut dyn Duplex,
    pub is_relayed: bool,
    /// That of the request, and so of its answer.
    pub version: Version,
    /// Where the command runs.
    pub host: Name,
}

impl Exchange<'_> {
    pub async fn finish<A: Ask>(&mut self, result: Result<A::Answer, Failure>) -> io::Result<()> {
        send(self.stream, &pack_last(self.version, result)).await
    }

    /// Runs work that may be slow on a thread, in the caller's turn.
    pub async fn work<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Arc<Shared>, &Arc<Snapshot>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (_turn, shared) = (self.allowance.queries.acquire().await, self.shared.clone());
        let done = tokio::task::spawn_blocking(move || work(&shared, &shared.snapshot())).await;
        done.unwrap_or_else(|error| Err(if error.is_panic() { bug() } else { stopping() }))
    }

    /// Reads what the operation needs of history, has the loop apply it in the caller's turn, and waits for the commit.
    pub async fn commit<T: TryFrom<Reply, Error = Failure>>(&mut self, operation: Operation) -> Result<T, Failure> {
        self.commit_with(operation, Vec::new()).await
    }

    /// `granted` is what the site's script has added to it.
    pub async fn commit_with<T: TryFrom<Reply, Error = Failure>>(
        &mut self,
        operation: Operation,
        granted: Vec<JobEdit>,
    ) -> Result<T, Failure> {
        let mut wanted = operation.history_wanted(&self.shared.snapshot.load().state);
        let mut command = Command::new(self.caller.clone(), operation);
        (command.host, command.granted) = (self.host.clone(), granted);
        loop {
            if !wanted.is_empty() {
                command.history = Some(self.work(|shared, _| Ok(shared.read_history(wanted)?)).await?);
            }
            let _turn = self.allowance.changes.acquire().await;
            match self.shared.perform(command).await? {
                Reply::FetchAgain(returned) => (wanted, command) = (returned.operation.history_named(), returned),
                reply => return reply.try_into(),
            }
        }
    }

    pub async fn query<A: Ask>(
        &mut self,
        query: impl FnOnce(&Arc<Shared>, &Arc<Snapshot>) -> Result<A::Answer, Failure> + Send + 'static,
    ) -> io::Result<()> {
        let version = self.version;
        let frame = self.work(move |shared, snapshot| Ok(pack_last(version, query(shared, snapshot)))).await;
        send(self.stream, &frame.unwrap_or_else(|failure| pack_last::<()>(version, Err(failure)))).await
    }

    pub async fn change<A: Ask<Answer: TryFrom<Reply, Error = Failure>>>(
        &mut self,
        operation: Operation,
    ) -> io::Result<()> {
        let result = self.commit(operation).await;
        self.finish::<A>(result).await
    }

    /// Each part is made only when the one before has been taken, so a slow reader costs no memory and no thread.
    pub async fn list<T: Serialize + 'static>(
        &mut self,
        open: impl FnOnce(&Arc<Shared>, &Arc<Snapshot>) -> Result<queries::Parts<T>, Failure> + Send + 'static,
    ) -> io::Result<()> {
        let version = self.version;
        let next = move |mut parts: queries::Parts<T>| {
            let (items, is_last) = parts()?;
            Ok((pack_part(version, &items, is_last), (!is_last).then_some(parts)))
        };
        let mut made = self.work(move |shared, snapshot| next(open(shared, snapshot)?)).await;
        loop {
            let (frames, rest) = made.unwrap_or_else(|failure| (pack_last::<()>(version, Err(failure)), None));
            send(self.stream, &frames).await?;
            let Some(parts) = rest else { return Ok(()) };
            made = self.work(move |_, _| next(parts)).await;
        }
    }
}
