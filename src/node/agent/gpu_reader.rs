//! The agent's end of the process that asks the drivers.

use std::io;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::node::gpus::{READER_FLAG, Survey};
use crate::protocol::frame;

/// It is killed when this is dropped, and ends by itself when the agent does.
pub struct GpuReader {
    _process: Child,
    input: ChildStdin,
    output: ChildStdout,
}

impl GpuReader {
    pub fn start() -> io::Result<Self> {
        // This very program, even if an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("rota").args(["agent", &format!("--{READER_FLAG}")]).kill_on_drop(true).process_group(0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { _process: process, input, output })
    }

    /// May never return.
    pub async fn look(&mut self) -> io::Result<Survey> {
        self.input.write_all(&[0]).await?;
        frame::receive(&mut self.output).await
    }
}
