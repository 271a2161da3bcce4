//! Tensor files: as NumPy and safetensors write them, as people damage them, and as we write them.

use std::io::{Cursor, Write};
use std::path::Path;

use vulkhlo::{ElementType, FromRawBytes, Literal, PjRtBuffer, PrimitiveType, Result};
use vulkhlo_core::files::TensorFile;
use zip::CompressionMethod::{self, Deflated, Stored};

use crate::support::{array, assert_close, assert_fails, clients, counting};

fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn npz(method: CompressionMethod, zip64: bool, entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        let options = zip::write::SimpleFileOptions::default().compression_method(method).large_file(zip64);
        zip.start_file(name, options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn read(bytes: &[u8]) -> Result<Vec<Literal>> {
    let mut file = TensorFile::from_bytes(bytes.to_vec(), Path::new("sample"))?;
    (0..file.keys().len()).map(|index| file.read(index, None).map(Literal::from)).collect()
}

#[test]
fn every_layout_of_an_array_reads_the_same() {
    let expected = array(&[2, 1, 3], &[1u16, 2, 3, 4, 5, 256]);
    let plain = npy("'<u2'", "False", "(2, 1, 3)", &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 0, 1]);
    let version_3 = [b"\x93NUMPY\x03\x00", &plain[8..10], &[0, 0], &plain[10..]].concat();
    for bytes in [
        npy("'>u2'", "False", "(2, 1, 3)", &[0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 1, 0]),
        npy("\"<u2\"", "True", "(2L,1L,3L,)", &[1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 0, 1]),
        npz(Deflated, false, &[("a.npy", &plain), ("__MACOSX/._a.npy", b"junk")]),
        npz(Stored, true, &[("a.npy", &version_3)]),
        safetensors(r#"{"a":{"dtype":"U16","shape":[2,1,3],"data_offsets":[0,12]}}"#, &plain[plain.len() - 12..]),
        plain.clone(),
    ] {
        let [found] = &read(&bytes).unwrap()[..] else { panic!("one array is expected") };
        assert_close(found, &expected);
    }
}

#[test]
fn scalars_booleans_bfloat16_and_complex_numbers() {
    let only = |bytes: Vec<u8>| read(&bytes).unwrap().remove(0);
    assert_close(&only(npy("'<i4'", "False", "()", &[7, 0, 0, 0])), &Literal::scalar(7));
    assert_close(&only(npy("'|b1'", "False", "(2,)", &[0, 9])), &array(&[2], &[false, true]));
    assert_close(&only(npy("'|V2'", "False", "()", &[0xc0, 0x3f])), &Literal::scalar(vulkhlo::bf16::from_f32(1.5)));
    assert_close(&only(npy("'<f4'", "True", "(0, 3)", &[])), &counting(&[0, 3]));

    let mut parts = [0; 8];
    only(npy("'>c8'", "False", "()", &[1, 2, 3, 4, 5, 6, 7, 8])).copy_untyped_to(&mut parts).unwrap();
    assert_eq!(parts, [4, 3, 2, 1, 8, 7, 6, 5]);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let huge = npy("'<f8'", "False", "(100000000000,)", &[0; 8]);
    let mut damaged = npz(Stored, false, &[("a.npy", &npy("'|u1'", "False", "(4,)", b"data"))]);
    let data = damaged.windows(4).position(|bytes| bytes == b"data").unwrap();
    damaged[data] ^= 1;
    let one_byte = r#"{"dtype":"U8","shape":[],"data_offsets":[0,1]}"#;
    for (bytes, cause) in [
        (npy("'|O'", "False", "()", b"\x80\x04"), "pickled"),
        (npy("'<U3'", "False", "()", &[0; 12]), "text"),
        (npy("[('a', '<f4')]", "False", "()", &[0; 4]), "structured"),
        (npy("'|V1'", "False", "()", &[0]), "any 8-bit float"),
        (npy("'<f4'", "False", "(-1,)", &[]), "`shape`"),
        (npy("'<f4'", "False", "(2,)", &[0; 7]), "too short"),
        (npy("'<f4'", "True", "(9999999999, 9999999999, 0)", &[]), "too short"),
        (npy("'<f4'", "False", &format!("({})", "1,".repeat(65)), &[0; 4]), "limit is 64"),
        (npz(Deflated, true, &[("a.npy", &huge)]), "too short"),
        (npz(Stored, false, &[("model/data.pkl", b"")]), "PyTorch"),
        (npz(Stored, false, &[("a.npy", &huge)])[..60].to_vec(), "cut short"),
        (damaged, "checksum"),
        (safetensors(r#"{"a":{"dtype":"U8","shape":[9],"data_offsets":[0,9]}}"#, &[0]), "shorter than its header"),
        (safetensors(r#"{"a":{"dtype":"U8","shape":[9],"data_offsets":[0,1]}}"#, &[0]), "malformed"),
        (safetensors(&format!(r#"{{"a":{one_byte},"b":{one_byte}}}"#), &[0]), "overlap"),
        (safetensors(&format!(r#"{{"a":{}"#, "[".repeat(100_000)), &[]), "not a JSON object"),
        (br#"{"weight_map": {"a": "../other.safetensors"}}"#.to_vec(), "outside"),
        (br#"{"n_layer": 12}"#.to_vec(), "weight_map"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "git lfs pull"),
        (b"1,2,3\n".to_vec(), "not a .npy"),
        (Vec::new(), "empty"),
    ] {
        assert_fails(read(&bytes), &["sample: ", cause]);
    }
}

#[test]
fn what_is_written_reads_back() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let types = [PrimitiveType::Pred, PrimitiveType::S8, PrimitiveType::Bf16, PrimitiveType::U32, PrimitiveType::F64];
    let arrays = types.map(|ty| (format!("\"{ty:?}\"/é"), counting(&[1, 3]).convert(ty).unwrap()));
    let names = arrays.each_ref().map(|(name, _)| name.as_str());
    let [zipped, flat, single] = ["a.npz", "a.safetensors", "a.npy"].map(|name| folder.path().join(name));
    Literal::write_npz(&arrays, &zipped)?;
    Literal::write_safetensors(&arrays, &flat)?;
    for path in [&zipped, &flat] {
        for (found, (_, expected)) in PjRtBuffer::read_npz_by_name(path, &clients()[1], &names)?.iter().zip(&arrays) {
            assert_close(&found.to_literal_sync()?, expected);
        }
    }
    counting(&[]).write_npy(&single)?;
    assert_close(&Literal::read_npy(&single, &())?, &counting(&[]));

    let wide = [("z", Literal::create_from_shape(ElementType::C128.primitive_type(), &[1]))];
    assert_fails(Literal::write_safetensors(&wide, &flat), &["c128"]);
    assert_eq!(Literal::read_safetensors(&flat, &())?.len(), arrays.len());
    assert_eq!(std::fs::read_dir(folder.path())?.count(), 3);
    Ok(())
}

#[test]
fn shards_are_found_through_their_index() -> Result<()> {
    let folder = tempfile::tempdir()?;
    Literal::write_safetensors(&[("a", counting(&[1]))], folder.path().join("1.safetensors"))?;
    Literal::write_safetensors(&[("b", counting(&[2]))], folder.path().join("2.safetensors"))?;
    let index = folder.path().join("model.safetensors.index.json");
    let text = "\u{feff}{\r\n\"weight_map\": {\"a\": \"1.safetensors\", \"b\": \"2.safetensors\"}}\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&index, bytes)?;
        for path in [&index, folder.path()] {
            assert_close(&Literal::read_safetensors_by_name(path, &(), &["b"])?[0], &counting(&[2]));
        }
    }
    std::fs::remove_file(folder.path().join("2.safetensors"))?;
    assert_fails(Literal::read_safetensors(&index, &()), &["the shard \"2.safetensors\""]);
    Ok(())
}

/// No damaged file gives more data than deflate can hold in its size.
pub fn mutate(samples: &[Vec<u8>]) {
    vulkhlo_fuzz::run(samples, 3000, |bytes| {
        read(bytes).map(|literals| assert!(literals.iter().all(|literal| literal.size_bytes() <= 1032 * bytes.len())))
    });
}

#[test]
fn mutation_of_npy_files() {
    mutate(&[npy("'>f4'", "True", "(2, 3, 1)", &[1; 24]), npy("'|b1'", "False", "(0, 40)", &[])]);
}

#[test]
fn mutation_of_npz_files() {
    let entries =
        [("a.npy", &*npy("'<i8'", "True", "(2, 2)", &[0; 32])), ("b.npy", &*npy("'|V2'", "False", "()", &[0; 2]))];
    mutate(&[npz(Deflated, false, &entries), npz(Stored, true, &entries)]);
}

#[test]
fn mutation_of_safetensors_files() {
    let header = r#"{"__metadata__":{"k":"v"},"a":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]},
        "b":{"dtype":"BOOL","shape":[0,11],"data_offsets":[12,12]}}"#;
    mutate(&[safetensors(header, &[1; 12]), br#"{"weight_map": {"a": "absent.safetensors"}}"#.to_vec()]);
}
