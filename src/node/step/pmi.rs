//! The Process Management Interface, versions 1 and 2, by which the ranks of an MPI program find each other.
//!
//! Ranks put keys, meet in a barrier, and then get each other's. `srun` joins the barriers of all the nodes.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::poll::PollFd;

use crate::protocol::channel::{Ready, readable};
use crate::protocol::step::FromStep;

const LONGEST_REQUEST: usize = 64 << 10;
/// Version 2 gives a message's length in so many characters before it.
const LENGTH_WIDTH: usize = 6;

pub struct Pmi {
    name: String,
    size: u32,
    ranks: Vec<Rank>,
    keys: HashMap<String, String>,
    /// Put since the last barrier.
    fresh: Vec<(String, String)>,
    node_attributes: HashMap<String, String>,
    messages: Vec<FromStep>,
}

struct Rank {
    number: u32,
    socket: Option<UnixStream>,
    unread: Vec<u8>,
    speaks_2: bool,
    waits_for: Option<Awaited>,
}

#[derive(PartialEq, Eq)]
enum Awaited {
    Barrier,
    /// A barrier, after which the rank hears of its neighbours.
    Ring,
    NodeAttribute(String),
}

struct Request(HashMap<String, String>);

impl Pmi {
    pub fn new(name: String, size: u32, mapping: &str) -> Self {
        let known = [("PMI_process_mapping", mapping.to_owned()), ("universeSize", size.to_string())];
        let keys =
            known.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value)).collect();
        Self {
            name,
            size,
            ranks: Vec::new(),
            keys,
            fresh: Vec::new(),
            node_attributes: HashMap::new(),
            messages: Vec::new(),
        }
    }

    /// Returns the task's end.
    pub fn connect(&mut self, number: u32) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        self.ranks.push(Rank { number, socket: Some(ours), unread: Vec::new(), speaks_2: false, waits_for: None });
        Ok(theirs.into())
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.ranks.iter().filter_map(|rank| rank.socket.as_ref()).map(readable)
    }

    pub fn serve(&mut self, ready: &Ready) -> Vec<FromStep> {
        for index in 0..self.ranks.len() {
            self.ranks[index].receive(ready);
            while let Some(request) = self.ranks[index].next_request() {
                let answer = if self.ranks[index].speaks_2 {
                    self.answer_2(index, &request)
                } else {
                    self.answer_1(index, &request)
                };
                if let Some(answer) = answer {
                    self.ranks[index].send(&answer);
                }
                self.ranks[index].speaks_2 |= request.get("pmi_version") == "2";
            }
        }
        std::mem::take(&mut self.messages)
    }

    pub fn release(&mut self, keys: &[(String, String)]) {
        self.keys.extend(keys.iter().cloned());
        for rank in &mut self.ranks {
            let neighbour = |by: u32, side: &str| {
                let value = self.keys.get(&format!("{side} {}", (rank.number + by) % self.size));
                value.map_or(String::new(), |value| value.replace(';', ";;"))
            };
            let answer = match rank.waits_for {
                Some(Awaited::Barrier) => if rank.speaks_2 { "kvs-fence-response;rc=0;" } else { "barrier_out" }.into(),
                Some(Awaited::Ring) => {
                    let (left, right) = (neighbour(self.size - 1, "ring-right"), neighbour(1, "ring-left"));
                    format!("ring-response;rc=0;ring-count={};ring-left={left};ring-right={right};", rank.number)
                }
                _ => continue,
            };
            rank.waits_for = None;
            rank.send(&answer);
        }
    }

    fn answer_1(&mut self, index: usize, request: &Request) -> Option<String> {
        Some(match request.get("cmd") {
            "init" if request.get("pmi_version") == "2" => {
                "response_to_init rc=0 pmi_version=2 pmi_subversion=0".into()
            }
            "init" => "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into(),
            "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={}", self.name),
            "get_universe_size" => format!("universe_size rc=0 size={}", self.size),
            "put" => {
                self.put(request);
                "put_result rc=0".into()
            }
            "get" => match self.keys.get(request.get("key")) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            "finalize" => "finalize_ack rc=0".into(),
            "barrier_in" => return self.enter_barrier(index, Awaited::Barrier),
            "publish_name" => "publish_result rc=1 msg=not_supported".into(),
            "unpublish_name" => "unpublish_result rc=1 msg=not_supported".into(),
            "lookup_name" => "lookup_result rc=1 msg=not_supported".into(),
            "abort" => return self.abort(),
            // An unsupported request, such as a spawn. Hanging up makes the call fail, and not wait for ever.
            _ => return self.ranks[index].socket.take().and(None),
        })
    }

    fn answer_2(&mut self, index: usize, request: &Request) -> Option<String> {
        let (command, key) = (request.get("cmd"), request.get("key"));
        let fields = match command {
            "fullinit" => format!(
                "rc=0;pmi-version=2;pmi-subversion=0;rank={};size={};appnum=0;debugged=FALSE;pmiverbose=FALSE;",
                self.ranks[index].number, self.size
            ),
            "job-getid" => format!("rc=0;jobid={};", self.name),
            "kvs-put" => {
                self.put(request);
                "rc=0;".into()
            }
            "kvs-get" | "info-getjobattr" => found(self.keys.get(key)),
            "info-putnodeattr" => {
                self.put_node_attribute(key, request.get("value"));
                "rc=0;".into()
            }
            "info-getnodeattr" if request.get("wait") == "TRUE" && !self.node_attributes.contains_key(key) => {
                self.ranks[index].waits_for = Some(Awaited::NodeAttribute(key.into()));
                return None;
            }
            "info-getnodeattr" => found(self.node_attributes.get(key)),
            "finalize" => "rc=0;".into(),
            "kvs-fence" => return self.enter_barrier(index, Awaited::Barrier),
            "ring" => {
                let rank = self.ranks[index].number;
                self.fresh.extend(
                    ["ring-left", "ring-right"].map(|side| (format!("{side} {rank}"), request.get(side).into())),
                );
                return self.enter_barrier(index, Awaited::Ring);
            }
            "abort" => return self.abort(),
            _ => "rc=1;errmsg=not supported;".into(),
        };
        Some(format!("{command}-response;{fields}"))
    }

    fn put(&mut self, request: &Request) {
        let (key, value) = (request.get("key").to_owned(), request.get("value").to_owned());
        self.keys.insert(key.clone(), value.clone());
        self.fresh.push((key, value));
    }

    fn put_node_attribute(&mut self, key: &str, value: &str) {
        self.node_attributes.insert(key.into(), value.into());
        for rank in &mut self.ranks {
            if matches!(&rank.waits_for, Some(Awaited::NodeAttribute(awaited)) if awaited == key) {
                rank.waits_for = None;
                rank.send(&format!("info-getnodeattr-response;{}", found(self.node_attributes.get(key))));
            }
        }
    }

    fn enter_barrier(&mut self, index: usize, kind: Awaited) -> Option<String> {
        self.ranks[index].waits_for = Some(kind);
        if self.ranks.iter().all(|rank| matches!(rank.waits_for, Some(Awaited::Barrier | Awaited::Ring))) {
            self.messages.push(FromStep::Barrier(std::mem::take(&mut self.fresh)));
        }
        None
    }

    fn abort(&mut self) -> Option<String> {
        self.messages.push(FromStep::Abort);
        None
    }
}

fn found(value: Option<&String>) -> String {
    value.map_or("rc=0;found=FALSE;".into(), |value| format!("rc=0;found=TRUE;value={};", value.replace(';', ";;")))
}

impl Rank {
    fn receive(&mut self, ready: &Ready) {
        let Some(socket) = self.socket.as_mut().filter(|socket| ready.has(*socket)) else { return };
        let mut bytes = [0; 4096];
        match socket.read(&mut bytes) {
            Ok(count @ 1..) if self.unread.len() < LONGEST_REQUEST => self.unread.extend(&bytes[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.socket = None,
        }
    }

    fn next_request(&mut self) -> Option<Request> {
        let (start, end) = if self.speaks_2 {
            let length: u32 = str::from_utf8(self.unread.get(..LENGTH_WIDTH)?).ok()?.trim().parse().ok()?;
            (LENGTH_WIDTH, LENGTH_WIDTH + length as usize)
        } else {
            (0, self.unread.iter().position(|byte| *byte == b'\n')? + 1)
        };
        let text = String::from_utf8_lossy(self.unread.get(start..end)?).into_owned();
        self.unread.drain(..end);
        let fields: Vec<String> = if self.speaks_2 {
            // A semicolon in a value is doubled.
            text.replace(";;", "\0").split(';').map(|field| field.replace('\0', ";")).collect()
        } else {
            text.split_whitespace().map(str::to_owned).collect()
        };
        let pairs = fields.iter().filter_map(|field| field.split_once('='));
        Some(Request(pairs.map(|(key, value)| (key.into(), value.into())).collect()))
    }

    /// A rank waits for each answer, so one always fits in its socket.
    fn send(&mut self, answer: &str) {
        let message = if self.speaks_2 {
            format!("{:<LENGTH_WIDTH$}cmd={answer}", answer.len() + 4)
        } else {
            format!("cmd={answer}\n")
        };
        if let Some(socket) = &mut self.socket
            && socket.write_all(message.as_bytes()).is_err()
        {
            self.socket = None;
        }
    }
}

impl Request {
    fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::channel::wait;

    fn ask(pmi: &mut Pmi, rank: &mut UnixStream, request: &str) -> Vec<FromStep> {
        rank.write_all(request.as_bytes()).unwrap();
        let ready = wait(&mut Vec::from_iter(pmi.poll_fds()), None).unwrap();
        pmi.serve(&ready)
    }

    fn answer(rank: &mut UnixStream) -> String {
        let mut bytes = [0; 256];
        let count = rank.read(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..count]).into()
    }

    #[test]
    fn each_rank_of_a_ring_hears_of_its_neighbours() {
        let mut pmi = Pmi::new("7.0".into(), 3, "");
        let mut rank = UnixStream::from(pmi.connect(0).unwrap());
        ask(&mut pmi, &mut rank, "cmd=init pmi_version=2 pmi_subversion=0\n");
        answer(&mut rank);
        let messages = ask(&mut pmi, &mut rank, "47    cmd=ring;ring-count=1;ring-left=a;ring-right=a;");
        assert!(matches!(&messages[..], [FromStep::Barrier(keys)] if keys.len() == 2));
        pmi.release(&[("ring-left 1".into(), "b".into()), ("ring-right 2".into(), "c".into())]);
        assert!(answer(&mut rank).ends_with("ring-response;rc=0;ring-count=0;ring-left=c;ring-right=b;"));
    }

    #[test]
    fn keys_cross_nodes_at_a_barrier_between_ranks_of_either_version() {
        let mut pmi = Pmi::new("7.0".into(), 3, "(vector,(0,1,2),(1,1,1))");
        let [mut old, mut new] = [0, 1].map(|rank| UnixStream::from(pmi.connect(rank).unwrap()));
        let framed = |text: &str| format!("{:<6}{text}", text.len());

        ask(&mut pmi, &mut new, "cmd=init pmi_version=2 pmi_subversion=0\n");
        assert_eq!(answer(&mut new), "cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0\n");
        ask(&mut pmi, &mut new, &framed("cmd=kvs-put;key=a;value=x;;y;"));
        assert_eq!(answer(&mut new), framed("cmd=kvs-put-response;rc=0;"));
        assert!(ask(&mut pmi, &mut new, &framed("cmd=kvs-fence;")).is_empty());
        let messages = ask(&mut pmi, &mut old, "cmd=barrier_in\n");
        assert!(matches!(&messages[..], [FromStep::Barrier(keys)] if *keys == [("a".into(), "x;y".into())]));

        pmi.release(&[("far".into(), "k=v".into())]);
        assert_eq!(answer(&mut old), "cmd=barrier_out\n");
        assert_eq!(answer(&mut new), framed("cmd=kvs-fence-response;rc=0;"));
        ask(&mut pmi, &mut old, "cmd=get kvsname=7.0 key=far\n");
        assert_eq!(answer(&mut old), "cmd=get_result rc=0 value=k=v\n");
    }
}
