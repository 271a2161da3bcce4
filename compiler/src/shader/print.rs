//! Kernels as text, for people to read.

use std::fmt;

use super::ir::{Code, Id, Inst, Kernel};
use super::{MatrixTy, Ty};

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vector(words) => write!(f, "u32x{words}"),
            Self::Matrix(MatrixTy { element, rows, columns, role }) => {
                write!(f, "{element}[{rows}x{columns} {role:?}]")
            }
            scalar => f.write_str(&format!("{scalar:?}").to_lowercase()),
        }
    }
}

impl Kernel {
    /// A constant stands where it is used.
    fn operand(&self, id: Id) -> String {
        match self.insts[id.index()] {
            Inst { code: Code::Constant(bits), ty, .. } => match ty {
                Ty::Bool => (bits == 1).to_string(),
                Ty::F32 => format!("{:?}", f32::from_bits(bits as u32)),
                Ty::F64 => format!("{:?}", f64::from_bits(bits)),
                Ty::I32 => (bits as i32).to_string(),
                Ty::I64 => (bits as i64).to_string(),
                _ => bits.to_string(),
            },
            _ => format!("%{}", id.0),
        }
    }
}

fn mnemonic(code: Code) -> String {
    match code {
        Code::Unary(op) => format!("{op:?}"),
        Code::Binary(op) => format!("{op:?}"),
        Code::Compare(comparison) => format!("{comparison:?}"),
        Code::Builtin(builtin) => format!("{builtin:?}"),
        Code::Load(access) => format!("Load{} slot{}", 8 * access.bytes, access.slot),
        Code::LoadAt(access) => format!("LoadAt{} slot{}", 8 * access.bytes, access.slot),
        Code::Store(access) => format!("Store{} slot{}", 8 * access.bytes, access.slot),
        Code::Local { length: None, .. } => "Variable".into(),
        Code::Local { length: Some(length), shared } => {
            format!("{}[{length}]", if shared { "Shared" } else { "Private" })
        }
        Code::MulAdd { strict } => if strict { "StrictMulAdd" } else { "MulAdd" }.into(),
        Code::Barrier { buffers } => if buffers { "Barrier" } else { "SharedBarrier" }.into(),
        Code::MatrixLoad { column_major } => if column_major { "MatrixLoadColumns" } else { "MatrixLoadRows" }.into(),
        code => format!("{code:?}"),
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, slot) in self.slots.iter().enumerate() {
            let uses = [(slot.read, " read"), (slot.written, " written")].map(|(is, word)| if is { word } else { "" });
            writeln!(f, "  slot{number}: {}{}", slot.element, uses.concat())?;
        }
        let mut depth = 1;
        for (position, Inst { code, ty, args }) in self.insts.iter().enumerate() {
            use Code::*;
            depth -= usize::from(matches!(code, Else | EndIf | EndLoop | MatrixMap));
            let result = match code {
                Constant(_) => continue,
                Member { .. } | Function(_) | Return => "".into(),
                If | Else | EndIf | Loop | While | EndLoop | Store(_) | Set | Barrier { .. } | MatrixStore => "".into(),
                _ => format!("%{position}: {ty} = "),
            };
            let args: Vec<_> = args.iter().map(|&arg| self.operand(arg)).collect();
            let line = format!("{result}{} {}", mnemonic(*code), args.join(", "));
            writeln!(f, "{}{}", "  ".repeat(depth), line.trim_end())?;
            depth += usize::from(matches!(code, If | Else | Loop | Function(_)));
        }
        Ok(())
    }
}
