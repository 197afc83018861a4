//! Answers to commands such as `sstat`, kept until their sockets have taken them whole.

use std::collections::VecDeque;

use nix::poll::PollFd;
use serde::Serialize;

use crate::protocol::channel::{Channel, Ready};

/// Beyond this the oldest is cut off, so that commands which never read cannot fill the shepherd.
const MOST_UNSENT: usize = 16;

#[derive(Default)]
pub struct Answers(VecDeque<Channel>);

impl Answers {
    pub fn send<T: Serialize>(&mut self, mut command: Channel, answer: &T) {
        command.send(answer);
        if command.has_unsent() {
            self.0.push_back(command);
        }
        if self.0.len() > MOST_UNSENT {
            self.0.pop_front();
        }
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.0.iter().map(Channel::poll_fd)
    }

    pub fn flush(&mut self, ready: &Ready) {
        self.0.retain_mut(|command| {
            if !ready.has(&*command) {
                return true;
            }
            command.flush();
            // A command sends nothing while it waits, so anything to read means that it has hung up.
            command.has_unsent() && !command.fill()
        });
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::model::Bytes;
    use crate::protocol::{channel, frame};

    #[test]
    fn an_answer_that_is_larger_than_the_socket_arrives_whole() {
        let (near, mut far) = UnixStream::pair().unwrap();
        let reader = std::thread::spawn(move || frame::read_body(&mut far).unwrap().len());
        let mut answers = Answers::default();
        answers.send(Channel::new(near), &Bytes::from(vec![7; 3 << 20]));
        while !answers.0.is_empty() {
            let ready = channel::wait(&mut Vec::from_iter(answers.poll_fds()), None).unwrap();
            answers.flush(&ready);
        }
        assert!(reader.join().unwrap() > 3 << 20);
    }
}
