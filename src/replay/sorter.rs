//! Puts requests in order of time, in bounded memory: sorted runs go to a file, and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

const RUN_LENGTH: usize = if cfg!(test) { 7 } else { 1 << 19 };
const BUFFER_BYTES: usize = 16 * 1024;

/// A request is its time, and a key of at most 255 bytes after its length.
#[derive(Default)]
pub struct Sorter {
    /// Each with where its key is.
    times: Vec<(u64, usize)>,
    keys: Vec<u8>,
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

/// One range of a file that others read too.
struct Span<'a>(&'a File, Range<u64>);

impl Read for Span<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.seek(SeekFrom::Start(self.1.start))?;
        let read = self.0.take(self.1.end - self.1.start).read(buffer)?;
        self.1.start += read as u64;
        Ok(read)
    }
}

fn next_time(run: &mut impl BufRead) -> io::Result<Option<u64>> {
    let mut time = [0; 8];
    match run.fill_buf()?.is_empty() {
        true => Ok(None),
        false => run
            .read_exact(&mut time)
            .map(|()| Some(u64::from_le_bytes(time))),
    }
}

impl Sorter {
    pub fn push(&mut self, time: u64, key: &[u8]) -> io::Result<()> {
        self.times.push((time, self.keys.len()));
        self.keys
            .push(u8::try_from(key.len()).map_err(io::Error::other)?);
        self.keys.extend_from_slice(key);
        if self.times.len() == RUN_LENGTH {
            self.end_run()?;
        }
        Ok(())
    }

    fn end_run(&mut self) -> io::Result<()> {
        let mut file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let (start, mut out) = (file.seek(SeekFrom::End(0))?, BufWriter::new(&file));
        self.times.sort();
        for (time, at) in self.times.drain(..) {
            out.write_all(&time.to_le_bytes())?;
            out.write_all(&self.keys[at..=at + usize::from(self.keys[at])])?;
        }
        out.into_inner().map_err(io::Error::from)?;
        self.runs.push(start..file.stream_position()?);
        self.keys.clear();
        self.file = Some(file);
        Ok(())
    }

    /// Requests of one time keep their order. `visit` may end the walk with an error.
    pub fn each<E: From<io::Error>>(
        &mut self,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(_) = &self.file else {
            self.times.sort();
            let key = |at: usize| &self.keys[at + 1..=at + usize::from(self.keys[at])];
            return self
                .times
                .iter()
                .try_for_each(|(time, at)| visit(*time, key(*at)));
        };
        self.end_run()?;
        let spans = self
            .file
            .iter()
            .flat_map(|file| self.runs.iter().map(move |it| Span(file, it.clone())));
        let mut runs: Vec<_> = spans
            .map(|it| BufReader::with_capacity(BUFFER_BYTES, it))
            .collect();
        let (mut next, mut key) = (BinaryHeap::new(), [0; 256]);
        for (number, run) in runs.iter_mut().enumerate() {
            next.extend(next_time(run)?.map(|time| Reverse((time, number))));
        }
        while let Some(mut first) = next.peek_mut() {
            let Reverse((time, number)) = *first;
            runs[number].read_exact(&mut key[..1])?;
            let length = key[0].into();
            runs[number].read_exact(&mut key[..length])?;
            visit(time, &key[..length])?;
            match next_time(&mut runs[number])? {
                Some(time) => *first = Reverse((time, number)),
                None => _ = PeekMut::pop(first),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_merge_as_a_stable_sort_would() {
        let mut chance = fastrand::Rng::with_seed(1);
        let mut given: Vec<_> = (0..200_u8)
            .map(|at| (chance.u64(..20), vec![at; at.into()]))
            .collect();
        let mut sorter = super::Sorter::default();
        (given.iter()).for_each(|(time, key)| sorter.push(*time, key).unwrap());
        given.sort_by_key(|(time, _)| *time);
        for _ in 0..2 {
            let mut seen = Vec::new();
            let note = |time, key: &[u8]| {
                seen.push((time, key.to_vec()));
                std::io::Result::Ok(())
            };
            sorter.each(note).unwrap();
            assert_eq!(seen, given);
        }
    }
}
