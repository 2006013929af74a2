//! Hands log lines to a thread, so that a pipe which nobody reads holds up nothing else.
//!
//! tracing-appender is not used. It drops lines without saying so in the log, and when its queue is
//! stuck at exit it prints to standard output, which is usually the same pipe.

use std::{
    io::{self, Write},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

/// The size of the queue. Lines that do not fit are dropped.
const MOST_BYTES: usize = 4 << 20;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    dropped_lines: usize,
    is_writing: bool,
}

/// Waits a moment for the queued lines when it is dropped.
pub struct Flusher(Arc<LogQueue>);

impl LogQueue {
    pub fn start(output: impl Write + Send + 'static) -> (Arc<Self>, Flusher) {
        let queue = Arc::new(Self::default());
        let draining = queue.clone();
        thread::spawn(move || draining.drain_into(output));
        (queue.clone(), Flusher(queue))
    }

    fn drain_into(&self, mut output: impl Write) {
        loop {
            let mut state = self.state.lock();
            state.is_writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut state, |state| state.waiting.is_empty());
            let State { waiting, dropped_lines, .. } = std::mem::take(&mut *state);
            state.is_writing = true;
            drop(state);
            let _ = output.write_all(&waiting);
            if dropped_lines > 0 {
                tracing::warn!("{dropped_lines} log lines were dropped, since nothing was reading the log");
            }
        }
    }
}

/// Each write is one whole line.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.waiting.len() + line.len() > MOST_BYTES {
            state.dropped_lines += 1;
        } else {
            state.waiting.extend_from_slice(line);
            self.changed.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let is_busy = |state: &mut State| state.is_writing || !state.waiting.is_empty();
        self.0.changed.wait_while_for(&mut self.0.state.lock(), is_busy, FLUSH_DEADLINE);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_pipe_that_nobody_reads_costs_only_whole_lines() {
        let (mut reader, writer) = io::pipe().unwrap();
        let (queue, flusher) = LogQueue::start(writer);
        let line = [vec![b'x'; 1023], vec![b'\n']].concat();
        // This is more than a pipe holds, so the thread is stuck once its first line has come through.
        (&*queue).write_all(&line.repeat(1024)).unwrap();
        reader.read_exact(&mut [0; 1024]).unwrap();
        for _ in 0..3 * MOST_BYTES / line.len() {
            (&*queue).write_all(&line).unwrap();
        }
        assert_eq!(queue.state.lock().dropped_lines, 2 * MOST_BYTES / line.len());
        drop(flusher);

        let mut read = vec![0; MOST_BYTES];
        reader.read_exact(&mut read).unwrap();
        assert!(read.chunks(line.len()).all(|chunk| chunk == line));
    }
}
