//! Tables in a real mapped file, whole and damaged.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use super::{Rig, WINDOW, counter, open_in};
use crate::algorithm::{Bucket, Permits, Policy, Sliding};
use crate::store::{Count, Pool, Segment, Table};

fn attach(file: &File) -> Option<Arc<Pool>> {
    let segment = Segment::attach(file.as_raw_fd() as isize, 1).ok()?;
    Some(Arc::new(Pool::shared(segment).ok()?))
}

fn open(file: &File) -> Option<Table> {
    open_in(&attach(file)?, "test", 100_000)
}

pub(super) fn shared_pool() -> (File, Arc<Pool>) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(Segment::HEADER_BYTES).unwrap();
    let pool = attach(&file).unwrap();
    (file, pool)
}

fn shared_table() -> (File, Table) {
    let (file, pool) = shared_pool();
    (file, open_in(&pool, "test", 100_000).unwrap())
}

fn scattered(number: u64) -> u64 {
    number.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(31)
}

#[test]
fn a_second_mapping_sees_every_key() {
    let (file, table) = shared_table();
    let writer = Rig::on(table, counter(1));
    (0..50_000).for_each(|key| assert!(writer.take(scattered(key))));
    let reader = Rig::on(open(&file).unwrap(), counter(1));
    (0..50_000).for_each(|key| assert!(!reader.take(scattered(key))));
}

#[test]
fn a_cut_file_is_refused() {
    let (file, _) = shared_table();
    for length in [Segment::HEADER_BYTES + 64, 10, 0] {
        file.set_len(length).unwrap();
        assert!(open(&file).is_none());
    }
}

/// Run in a debug build, this also shows that no arithmetic on stored values overflows.
#[test]
fn damage_never_panics_or_hangs() {
    let policies = [
        counter(5),
        Policy::Bucket(Bucket::new(3.0, 5, WINDOW, false).unwrap()),
        Policy::Sliding(Sliding::log(5, WINDOW)),
        Policy::Sliding(Sliding::window(5, WINDOW, 7)),
        Policy::Permits(Permits { limit: 5 }),
    ];
    let exercise = |rig: &Rig| {
        for key in (0..150).map(|call| scattered(call % 40)) {
            rig.advance(20);
            rig.ask(key, true);
            _ = match key % 7 {
                0 => rig.budget.charge(key, 2),
                1 => rig.budget.give_back(key, 1, None),
                2 => rig.budget.pause(key, 50),
                3 => rig.budget.reset(key),
                _ => Ok(()),
            };
        }
        rig.budget.table.count(false, Count::Allowed);
        (rig.budget.table.totals(), rig.live_keys())
    };
    let mut random = fastrand::Rng::with_seed(7);
    let mut opened = 0;
    for policy in policies.iter().cycle().take(1500) {
        let (file, table) = shared_table();
        exercise(&Rig::on(table, *policy));
        for _ in 0..random.u32(1..60) {
            let word = [
                random.u64(..),
                random.u64(..300),
                u64::MAX - random.u64(..3),
                0,
            ][random.usize(..4)];
            let offset =
                [random.u64(128..400), random.u64(4096..16384)][usize::from(random.u8(..) > 2)];
            file.write_all_at(&word.to_le_bytes()[..4 << random.u8(..2)], offset & !3)
                .unwrap();
        }
        // The writer is gone, so any lock that the damage put in its name can be taken over.
        super::DEATHS.set(super::deaths() + 1);
        if let Some(table) = open(&file) {
            exercise(&Rig::on(table, *policy));
            opened += 1;
            assert!(file.metadata().unwrap().blocks() * 512 < 1 << 20);
        }
    }
    assert!(opened > 1000);
}
