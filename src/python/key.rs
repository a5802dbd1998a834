//! Keys as bytes: a kind, then a body. The encoding is part of every stored format.

use std::sync::OnceLock;

use num_bigint::BigInt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use super::arguments::wrong_type;
use super::hooks::if_loaded;
use super::raw::call;
use crate::store::Table;

pub const NONE: u8 = Table::NO_KEY;
/// Whatever reads as text: `42`, `"42"` and `b"42"` are one key.
pub const TEXT: u8 = b's';
/// Each item follows, with its length in four bytes before it.
pub const TUPLE: u8 = b't';
/// An operator may know a key only by its hash: in a remote store's names, or in a pool.
pub const FINGERPRINT: u8 = b'h';
const POOL_HASH: u8 = b'#';

const DEEPEST_TUPLE: u32 = 32;

/// `uuid.UUID` and the name of its attribute `int`, from when the first one is seen.
static UUID: OnceLock<(Py<PyAny>, Py<PyString>)> = OnceLock::new();

pub type Encoded = SmallVec<u8, 48>;

#[inline(always)]
pub fn hash(table: &Table, key: Option<&Bound<'_, PyAny>>) -> PyResult<u64> {
    let Some(key) = key else {
        return Ok(table.keyless_hash());
    };
    if let Some(text) = plain_text(key) {
        return Ok(table.hash(TEXT, text.as_bytes()));
    }
    hash_other(table, key)
}

/// A failed cast costs two reference counts, so the type is tested first.
#[inline(always)]
fn plain_text<'a>(key: &'a Bound<'_, PyAny>) -> Option<&'a str> {
    if key.is_exact_instance_of::<PyString>() {
        key.cast_exact::<PyString>().ok()?.to_str().ok()
    } else {
        None
    }
}

#[inline(never)]
fn hash_other(table: &Table, key: &Bound<'_, PyAny>) -> PyResult<u64> {
    if key.is_exact_instance_of::<PyInt>()
        && let Ok(number) = key.extract::<i64>()
    {
        return Ok(table.hash(TEXT, itoa::Buffer::new().format(number).as_bytes()));
    }
    if let Some((class, int)) = UUID.get()
        && class.as_ptr() == key.get_type_ptr().cast()
    {
        return Ok(table.hash(TEXT, &uuid_text(key, int)?));
    }
    let mut encoded = Encoded::new();
    append(&mut encoded, key, 0)?;
    Ok(hash_encoded(table, &encoded))
}

#[inline(always)]
pub fn hash_encoded(table: &Table, key: &[u8]) -> u64 {
    match key {
        [] | [NONE] => table.keyless_hash(),
        &[POOL_HASH, a, b, c, d, e, f, g, h] => {
            table.salted(u64::from_le_bytes([a, b, c, d, e, f, g, h]))
        }
        [kind, body @ ..] => table.hash(*kind, body),
    }
}

#[inline]
pub fn encode(out: &mut Encoded, key: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    let Some(key) = key else {
        out.push(NONE);
        return Ok(());
    };
    append(out, key, 0)
}

#[inline(always)]
fn append(out: &mut Encoded, key: &Bound<'_, PyAny>, depth: u32) -> PyResult<()> {
    if let Some(text) = plain_text(key) {
        out.push(TEXT);
        out.extend_from_slice_copy(text.as_bytes());
    } else if key.is_none() {
        out.push(NONE);
    } else if key.is_instance_of::<PyTuple>() {
        append_tuple(out, key.cast()?, depth)?;
    } else {
        out.push(TEXT);
        append_as_text(out, key)?;
    }
    Ok(())
}

fn append_tuple(out: &mut Encoded, items: &Bound<'_, PyTuple>, depth: u32) -> PyResult<()> {
    if depth == DEEPEST_TUPLE {
        let message = format!("key nests tuples more than {DEEPEST_TUPLE} deep");
        return Err(PyValueError::new_err(message));
    }
    out.push(TUPLE);
    for item in items.iter_borrowed() {
        let start = out.len() + 4;
        out.extend_from_slice_copy(&[0; 4]);
        append(out, &item, depth + 1)?;
        let length = u32::try_from(out.len() - start)?;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
    Ok(())
}

#[inline(always)]
fn append_text(out: &mut Encoded, text: &Bound<'_, PyString>) -> PyResult<()> {
    if let Ok(text) = text.to_str() {
        out.extend_from_slice_copy(text.as_bytes());
    } else {
        let encode = text.py().get_type::<PyString>().getattr("encode")?;
        let bytes = encode.call1((text, "utf-8", "surrogatepass"))?;
        out.extend_from_slice_copy(bytes.cast::<PyBytes>()?.as_bytes());
    }
    Ok(())
}

#[inline(always)]
fn uuid_text(key: &Bound<'_, PyAny>, int: &Py<PyString>) -> PyResult<[u8; 36]> {
    let (uuid, mut text) = (uuid::Uuid::from_u128(key.getattr(int)?.extract()?), [0; 36]);
    uuid.hyphenated().encode_lower(&mut text);
    Ok(text)
}

/// The class, if the key is an instance of it. Its module has then been imported.
fn class_of<'py>(key: &Bound<'py, PyAny>, module: &str, name: &str) -> Option<Bound<'py, PyAny>> {
    if_loaded(key.py(), module, name).filter(|class| key.is_instance(class).unwrap_or(false))
}

fn append_as_text(out: &mut Encoded, key: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = key.py();
    if key.is_instance_of::<PyInt>() && !key.is_instance_of::<PyBool>() {
        match key.extract::<i64>() {
            Ok(number) => out.extend_from_slice_copy(itoa::Buffer::new().format(number).as_bytes()),
            // `str` refuses an int of thousands of digits.
            Err(_) => out.extend_from_slice_copy(key.extract::<BigInt>()?.to_string().as_bytes()),
        }
    } else if let Ok(bytes) = key.cast::<PyBytes>() {
        out.extend_from_slice_copy(bytes.as_bytes());
    } else if let Ok(text) = key.cast::<PyString>() {
        append_text(out, text)?;
    } else if let Some((class, int)) = UUID.get()
        && key.is_instance(class.bind(py))?
    {
        out.extend_from_slice_copy(&uuid_text(key, int)?);
    } else if let Some(class) = class_of(key, "uuid", "UUID") {
        let (_, int) = UUID.get_or_init(|| (class.unbind(), PyString::intern(py, "int").unbind()));
        out.extend_from_slice_copy(&uuid_text(key, int)?);
    } else if (["IPv4Address", "IPv6Address"].iter())
        .any(|name| class_of(key, "ipaddress", name).is_some())
    {
        append_text(out, call(&py.get_type::<PyString>(), (key,))?.cast()?)?;
    } else {
        let expected = "a str, bytes, int, UUID, IP address, None or a tuple of these";
        return Err(wrong_type("key", expected, key));
    }
    Ok(())
}

/// The encoded items of a tuple's body.
pub fn items_of(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = body.split_first_chunk()?;
        let (item, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        body = rest;
        Some(item)
    })
}

#[pyfunction]
#[pyo3(signature = (key, /))]
pub fn encode_key<'py>(key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let mut encoded = Encoded::new();
    append(&mut encoded, key, 0).map(|()| PyBytes::new(key.py(), &encoded))
}
