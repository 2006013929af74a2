//! One writer at a time for a load balancer or a port, which several Services can share.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// How many objects' last writes are kept. A session that read an object before it was forgotten here reads again.
const MOST_REMEMBERED: usize = 10_000;

/// When something was read or written, in the order of this process's writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct WriteCount(u64);

#[derive(Default)]
pub struct WriteLocks {
    clock: AtomicU64,
    table: parking_lot::Mutex<Table>,
}

#[derive(Default)]
struct Table {
    last_writes: HashMap<String, Arc<Mutex<WriteCount>>>,
    forgotten_at: WriteCount,
}

pub struct WriteLock<'a> {
    write_locks: &'a WriteLocks,
    last_write: OwnedMutexGuard<WriteCount>,
}

impl WriteLocks {
    pub fn now(&self) -> WriteCount {
        WriteCount(self.clock.load(Ordering::SeqCst))
    }

    /// Whether a write to this object has ended since then.
    pub fn was_written_since(&self, id: &str, read: WriteCount) -> bool {
        let table = self.table.lock();
        table.last_writes.get(id).is_some_and(|lock| lock.try_lock().is_ok_and(|last| *last > read))
    }

    pub async fn lock(&self, id: &str) -> WriteLock<'_> {
        let lock = {
            let mut table = self.table.lock();
            if table.last_writes.len() >= MOST_REMEMBERED {
                table.last_writes.retain(|_, lock| Arc::strong_count(lock) > 1);
                table.forgotten_at = self.now();
            }
            let unknown = table.forgotten_at;
            table.last_writes.entry(id.to_owned()).or_insert_with(|| Arc::new(Mutex::new(unknown))).clone()
        };
        WriteLock { write_locks: self, last_write: lock.lock_owned().await }
    }
}

impl WriteLock<'_> {
    pub fn was_written_since(&self, read: WriteCount) -> bool {
        *self.last_write > read
    }

    /// Notes a write. Call this before the write, which may never return, and again after it.
    pub fn note_write(&mut self) -> WriteCount {
        *self.last_write = WriteCount(self.write_locks.clock.fetch_add(1, Ordering::SeqCst) + 1);
        *self.last_write
    }
}
