//! A child process with its output in a file.

use std::io::PipeWriter;
use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

/// A port below the range that the kernel hands out, so that no connection takes it before its server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let next = || 10_000 + (std::process::id() % 40) as u16 * 500 + NEXT.fetch_add(1, Ordering::Relaxed) % 2_000;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Process {
    child: Child,
    name: String,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_into(command, None)
    }

    /// With a pipe, the output goes there instead.
    pub fn start_into(command: &mut Command, pipe: Option<&PipeWriter>) -> Self {
        let (log, name) = (NamedTempFile::new().unwrap(), command.get_program().to_string_lossy().into_owned());
        let output = || match pipe {
            Some(pipe) => Stdio::from(pipe.try_clone().unwrap()),
            None => Stdio::from(log.as_file().try_clone().unwrap()),
        };
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let child =
            child.unwrap_or_else(|error| panic!("cannot start {name}: {error}; scripts/test installs what tests need"));
        Self { child, name, log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(&format!("{} logs {text:?}", self.name), async || self.log().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has exited", self.name);
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    /// User and system time so far. Linux only.
    pub fn cpu_time(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks: u64 = fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
        Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// Resident memory in bytes, now and at its peak. Linux only.
    pub fn memory(&self) -> (u64, u64) {
        (self.bytes("VmRSS:").unwrap(), self.bytes("VmHWM:").unwrap())
    }

    /// The peak so far; `None` once it has exited.
    pub fn peak_while_running(&self) -> Option<u64> {
        self.bytes("VmHWM:")
    }

    fn bytes(&self, field: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Some(kibibytes?.parse::<u64>().ok()? << 10)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail = log.lines().skip(log.lines().count().saturating_sub(8));
            eprintln!("--- the end of the log of {}", self.name);
            tail.for_each(|line| eprintln!("{line:.400}"));
        }
    }
}
