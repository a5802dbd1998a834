//! Keys as bytes: a kind, then a body. The encoding is part of every stored format.

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use super::arguments::wrong_type;
use super::package::Import;
use super::raw::call;
use crate::store::Table;

const NONE: u8 = Table::NO_KEY;
/// Whatever reads as text: `42`, `"42"` and `b"42"` are one key.
const TEXT: u8 = b's';
/// Each item follows, with its length in four bytes before it.
const TUPLE: u8 = b't';
const DEEPEST_TUPLE: u32 = 32;

static UUID: Import = Import::new("uuid", "UUID");

pub type Encoded = SmallVec<[u8; 48]>;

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
    if UUID.is_type_of(key) {
        return Ok(table.hash(
            TEXT,
            uuid_of(key)?
                .hyphenated()
                .encode_lower(&mut [0; 36])
                .as_bytes(),
        ));
    }
    let mut encoded = Encoded::new();
    append(&mut encoded, key, 0)?;
    Ok(hash_encoded(table, &encoded))
}

#[inline]
pub fn hash_encoded(table: &Table, key: &[u8]) -> u64 {
    let (kind, body) = key.split_first().unwrap_or((&NONE, &[]));
    table.hash(*kind, body)
}

#[inline(always)]
pub fn none() -> Encoded {
    Encoded::from_buf_and_len([NONE; 48], 1)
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
        out.extend_from_slice(text.as_bytes());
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
        out.extend_from_slice(&[0; 4]);
        append(out, &item, depth + 1)?;
        let length = u32::try_from(out.len() - start)?;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
    Ok(())
}

#[inline(always)]
fn append_text(out: &mut Encoded, text: &Bound<'_, PyString>) -> PyResult<()> {
    if let Ok(text) = text.to_str() {
        out.extend_from_slice(text.as_bytes());
    } else {
        let encode = text.py().get_type::<PyString>().getattr("encode")?;
        let bytes = encode.call1((text, "utf-8", "surrogatepass"))?;
        out.extend_from_slice(bytes.cast::<PyBytes>()?.as_bytes());
    }
    Ok(())
}

#[inline(always)]
fn uuid_of(key: &Bound<'_, PyAny>) -> PyResult<uuid::Uuid> {
    Ok(uuid::Uuid::from_u128(
        key.getattr(intern!(key.py(), "int"))?.extract()?,
    ))
}

fn append_as_text(out: &mut Encoded, key: &Bound<'_, PyAny>) -> PyResult<()> {
    static IPV4: Import = Import::new("ipaddress", "IPv4Address");
    static IPV6: Import = Import::new("ipaddress", "IPv6Address");
    static DECIMAL: Import = Import::new("decimal", "Decimal");
    let py = key.py();
    if key.is_instance_of::<PyInt>() && !key.is_instance_of::<PyBool>() {
        match key.extract::<i64>() {
            Ok(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            // `str` refuses an int of thousands of digits.
            Err(_) => append_text(out, &DECIMAL.call(py, (key,))?.str()?)?,
        }
    } else if let Ok(bytes) = key.cast::<PyBytes>() {
        out.extend_from_slice(bytes.as_bytes());
    } else if let Ok(text) = key.cast::<PyString>() {
        append_text(out, text)?;
    } else if key.is_instance(UUID.get(py)?)? {
        out.extend_from_slice(
            uuid_of(key)?
                .hyphenated()
                .encode_lower(&mut [0; 36])
                .as_bytes(),
        );
    } else if key.is_instance(IPV4.get(py)?)? || key.is_instance(IPV6.get(py)?)? {
        append_text(out, call(&py.get_type::<PyString>(), (key,))?.cast()?)?;
    } else {
        let expected = "a str, bytes, int, UUID, IP address, None or a tuple of these";
        return Err(wrong_type("key", expected, key));
    }
    Ok(())
}
