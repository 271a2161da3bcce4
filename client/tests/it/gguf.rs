//! GGUF files: their metadata and tensors, their parts, and their damage. `tests/gguf` checks the decoded values.

use std::path::Path;

use vulkhlo::gguf::{BlockType, GgufFile, Value};
use vulkhlo::{Dim, ElementType, FromRawBytes, Literal, PjRtBuffer, Result, XlaBuilder, f16};

use crate::support::{array, assert_close, assert_fails, check, clients, trace};
use crate::tensor_files::{mutate, read};

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn pair(key: &str, ty: u32, value: &[u8]) -> Vec<u8> {
    [&string(key), &ty.to_le_bytes()[..], value].concat()
}

fn list(ty: u32, count: u64, members: &[u8]) -> Vec<u8> {
    [&ty.to_le_bytes()[..], &count.to_le_bytes(), members].concat()
}

/// The sizes are in the file's order, a row's first.
fn tensor(name: &str, dims: &[u64], ty: u32, offset: u64) -> Vec<u8> {
    let rank = (dims.len() as u32).to_le_bytes();
    [&string(name), &rank[..], bytemuck::cast_slice(dims), &ty.to_le_bytes(), &offset.to_le_bytes()].concat()
}

fn gguf(metadata: &[Vec<u8>], tensors: &[Vec<u8>], data: &[u8]) -> Vec<u8> {
    let [keys, count] = [metadata, tensors].map(|items| (items.len() as u64).to_le_bytes());
    let mut header = [&b"GGUF\x03\0\0\0"[..], &count, &keys, &metadata.concat(), &tensors.concat()].concat();
    header.resize(header.len().next_multiple_of(32), 0);
    [&header, data].concat()
}

/// Three `f16`s, and two rows of one `Q8_0` block: 0.5 and -2 times the codes -16 to 15.
fn sample() -> Vec<u8> {
    let words = list(8, 2, &[string("a"), string("é")].concat());
    let metadata = [
        pair("general.architecture", 8, &string("llama")),
        pair("small", 1, &[0xfe]),
        pair("large", 10, &[0xff; 8]),
        pair("real", 6, &1.5f32.to_le_bytes()),
        pair("flag", 7, &[1]),
        pair("nested", 9, &list(9, 1, &words)),
    ];
    let mut data = [1.0, 2.0, 3.0].map(|value| f16::from_f32(value).to_le_bytes()).concat();
    data.resize(32, 0);
    for scale in [0.5, -2.0] {
        data.extend(f16::from_f32(scale).to_le_bytes().into_iter().chain((-16..16).map(i8::cast_unsigned)));
    }
    gguf(&metadata, &[tensor("norm", &[3], 1, 0), tensor("table", &[32, 2], 8, 32)], &data)
}

fn open(folder: &Path, name: &str, bytes: &[u8]) -> Result<GgufFile> {
    std::fs::write(folder.join(name), bytes)?;
    GgufFile::open(folder.join(name))
}

#[test]
fn metadata_and_tensors_are_read_and_gathered_rows_are_decoded() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = open(folder.path(), "a.gguf", &sample())?;
    let metadata = file.metadata();
    assert_eq!(metadata["general.architecture"].as_str(), Some("llama"));
    assert_eq!((metadata["small"].as_u64(), metadata["small"].as_f64()), (None, Some(-2.0)));
    assert_eq!((metadata["large"].as_u64(), metadata["real"].as_f64()), (Some(u64::MAX), Some(1.5)));
    assert_eq!(metadata["flag"].as_bool(), Some(true));
    let words = Value::Array(vec![Value::String("a".into()), Value::String("é".into())]);
    assert_eq!(metadata["nested"].as_array(), Some(&[words][..]));
    assert_fails(file.tensor("other"), &["a.gguf", "\"other\""]);

    let table = file.tensor("table")?;
    assert_eq!((table.dims(), table.block_type()), (&[2, 32][..], Some(BlockType::Q8_0)));
    let values: Vec<_> = [-2.0, 0.5].iter().flat_map(|scale| (-16..16).map(move |code| scale * code as f32)).collect();
    let inputs = [table.read(&())?, Literal::vec1(&[1, 0])];
    check(&inputs, |x| BlockType::Q8_0.decode(&x[0].take(&x[1], 0)?), array(&[2, 32], &values));

    let buffers = PjRtBuffer::read_npz_by_name(folder.path().join("a.gguf"), &clients()[1], &["norm", "table"])?;
    assert_close(&buffers[0].to_literal_sync()?, &Literal::vec1(&[1.0, 2.0, 3.0].map(f16::from_f32)));
    assert_close(&buffers[1].to_literal_sync()?, &inputs[0]);
    Ok(())
}

#[test]
fn any_number_of_rows_is_decoded_and_other_shapes_are_refused() -> Result<()> {
    for &ty in BlockType::ALL {
        let (builder, rows) = (XlaBuilder::new("rows"), Dim::symbol("rows"));
        let blocks = builder.parameter_dyn(0, ElementType::U8, &[rows.clone(), 3.into(), ty.bytes().into()], "x")?;
        assert_eq!(ty.decode(&blocks)?.dims_dyn()?, [rows, (3 * ty.values()).into()]);
        assert_fails(ty.decode(&blocks.swap_dims(1, 2)?), &[&format!("{ty:?} blocks are u8")]);
    }
    Ok(())
}

/// Random blocks of `[rows, values]`, among those whose greatest value is neither huge nor tiny.
fn random_blocks(ty: BlockType, rows: usize, values: usize, random: &mut fastrand::Rng) -> Result<Literal> {
    const DRAWN: usize = 400;
    let bytes = Vec::from_iter((0..DRAWN * ty.bytes()).map(|_| random.u8(..)));
    let drawn = [array(&[DRAWN as i64, 1, ty.bytes() as i64], &bytes)];
    let greatest = trace(&drawn, |x| ty.decode(&x[0])?.abs()?.reduce_max(&[1], false))?;
    let greatest: Vec<f32> = greatest.compile(&clients()[0])?.execute(&drawn)?[0][0].to_literal_sync()?.to_vec()?;
    let usable = bytes.chunks(ty.bytes()).zip(greatest).filter(|(_, greatest)| (0.1..100.0).contains(greatest));
    let usable = Vec::from_iter(usable.map(|(block, _)| block));
    let chosen = Vec::from_iter((0..rows * values / ty.values()).map(|_| usable[random.usize(..usable.len())]));
    Ok(array(&[rows, values / ty.values(), ty.bytes()].map(|size| size as i64), &chosen.concat()))
}

#[test]
fn matmuls_and_gathers_of_blocks_agree_with_the_interpreter_at_any_length() -> Result<()> {
    const ROWS: usize = 41;
    let mut random = fastrand::Rng::with_seed(1);
    for &ty in BlockType::ALL {
        let width = if ty.values() == 32 { 9 * 32 } else { 3 * 256 };
        let (blocks, builder) = (random_blocks(ty, ROWS, width, &mut random)?, XlaBuilder::new("tied"));
        let table = builder.parameter_s(0, &blocks.shape()?, "table")?;
        let tokens = builder.parameter_dyn(1, ElementType::U32, &[Dim::symbol("length")], "tokens")?;
        let states = ty.decode(&table.take(&tokens, 0)?)?.sin()?;
        let computation = states.dot_general(&ty.decode(&table)?, &[1], &[1], &[], &[])?.build()?;
        let executables = clients().each_ref().map(|client| client.compile(&computation).unwrap());
        for length in [1, 3, 37] {
            let tokens = Literal::vec1(&Vec::from_iter((0..length).map(|_| random.u32(..ROWS as u32))));
            let [expected, found] = executables
                .each_ref()
                .map(|executable| executable.execute(&[&blocks, &tokens])?[0][0].to_literal_sync()?.to_vec::<f32>());
            let (expected, found) = (expected?, found?);
            let bound = 1e-4 * expected.iter().fold(0.0, |greatest, it| it.abs().max(greatest));
            assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= bound), "{ty:?} at {length} tokens");
        }
    }
    Ok(())
}

#[test]
fn a_model_in_parts_is_one_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let part = |number: u8, name| {
        let metadata = [pair("split.no", 2, &[number, 0]), pair("split.count", 2, &[2, 0])];
        gguf(&metadata, &[tensor(name, &[1], 24, 0)], &[number])
    };
    let first = "m-00001-of-00002.gguf";
    assert_fails(open(folder.path(), first, &part(0, "a")), &["m-00002-of-00002.gguf: "]);
    assert_fails(open(folder.path(), "m-00002-of-00002.gguf", &part(1, "b")), &["open the first"]);
    let file = GgufFile::open(folder.path().join(first))?;
    assert_eq!(Vec::from_iter(file.tensors().iter().map(|it| (it.name(), it.data()[0]))), [("a", 0), ("b", 1)]);
    Ok(())
}

#[test]
fn a_bad_gguf_file_is_refused_with_its_cause() -> Result<()> {
    let (good, byte) = (sample(), pair("a", 0, &[0]));
    for length in 4..good.len() {
        assert_fails(read(&good[..length]), &["sample: ", "truncated"]);
    }
    let deep = (0..70).fold(list(0, 0, &[]), |inner, _| list(9, 1, &inner));
    let one = |dims: &[u64], ty, offset| gguf(&[], &[tensor("w", dims, ty, offset)], &[0; 64]);
    for (bytes, cause) in [
        (b"GGUF\x01\0\0\0".to_vec(), "version 1"),
        (b"GGUF\0\0\0\x03".to_vec(), "big-endian"),
        ([&good[..8], &[0xff; 16]].concat(), "262144 tensors"),
        (gguf(&[pair("a", 9, &list(0, 1 << 40, &[]))], &[], &[]), "4194304 values"),
        (gguf(&[pair("a", 9, &deep)], &[], &[]), "64 nested"),
        (gguf(&[pair("a", 13, &[])], &[], &[]), "\"a\": the type number 13"),
        (gguf(&[byte.clone(), byte], &[], &[]), "twice"),
        (gguf(&[pair("general.alignment", 4, &[0; 4])], &[], &[]), "power of two"),
        (one(&[256], 16, 0), "\"w\": the block type IQ2_XXS is not supported"),
        (one(&[256], 99, 0), "block type number 99 is unknown"),
        (one(&[33], 2, 0), "whole number of Q4_0"),
        (one(&[], 2, 0), "whole number of Q4_0"),
        (one(&[1; 64], 0, 0), "63 axes"),
        (one(&[0, 1 << 40, 1 << 40], 0, 0), "bytes in a tensor"),
        (one(&[1 << 30], 0, 0), "truncated"),
        (one(&[1], 0, u64::MAX), "truncated"),
        (gguf(&[], &[tensor("a", &[2], 0, 0), tensor("b", &[1], 0, 4)], &[0; 8]), "overlap"),
        (gguf(&[], &[tensor("a", &[1], 0, 0), tensor("a", &[1], 0, 4)], &[0; 8]), "two tensors"),
    ] {
        assert_fails(read(&bytes), &["sample: ", cause]);
    }
    let folder = tempfile::tempdir()?;
    assert_fails(open(folder.path(), "a", b"<html>"), &["not a GGUF file"]);
    assert_fails(open(folder.path(), "b", b"version https://git-lfs.github.com/spec/v1"), &["git lfs pull"]);
    assert_fails(open(folder.path(), "c", b""), &["empty"]);
    Ok(())
}

#[test]
fn mutation_of_gguf_files() {
    mutate(&[sample(), gguf(&[pair("general.alignment", 4, &[1, 0, 0, 0])], &[tensor("a", &[256, 0], 12, 0)], &[])]);
}
