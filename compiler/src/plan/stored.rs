//! The fields of a plan that `serde` cannot store by itself. Only the build that stored a plan may read it back.

pub(super) mod constant {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
    use vulkhlo_core::ir::Tensor;

    struct Bytes<'a>(&'a [u8]);

    impl Serialize for Bytes<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_bytes(self.0)
        }
    }

    pub fn serialize<S: Serializer>(tensor: &Tensor, serializer: S) -> Result<S::Ok, S::Error> {
        (tensor.element(), tensor.dims(), Bytes(tensor.data())).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tensor, D::Error> {
        let (element, dims, bytes): (_, _, &[u8]) = Deserialize::deserialize(deserializer)?;
        Tensor::from_slice(element, dims, bytes).map_err(D::Error::custom)
    }
}

pub(super) mod names {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(names: &[Arc<str>], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(names.iter().map(|name| &**name))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Arc<str>>, D::Error> {
        Ok(Vec::<String>::deserialize(deserializer)?.into_iter().map(Arc::from).collect())
    }
}

pub(super) mod host_op {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error};
    use vulkhlo_core::ir::{Collective, Op, Type};

    #[derive(Serialize, Deserialize)]
    enum HostOp {
        Collective(Box<Collective>),
        Callback(u64, Type),
        ReplicaId,
        PartitionId,
        RunNumber,
    }

    pub fn serialize<S: Serializer>(op: &Op, serializer: S) -> Result<S::Ok, S::Error> {
        let op = match op.clone() {
            Op::Collective(collective) => HostOp::Collective(collective),
            Op::Callback { id, ty } => HostOp::Callback(id, ty),
            Op::ReplicaId => HostOp::ReplicaId,
            Op::PartitionId => HostOp::PartitionId,
            Op::RunNumber => HostOp::RunNumber,
            other => return Err(S::Error::custom(format!("{} is no op of the host", other.name()))),
        };
        op.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Op, D::Error> {
        Ok(match HostOp::deserialize(deserializer)? {
            HostOp::Collective(collective) => Op::Collective(collective),
            HostOp::Callback(id, ty) => Op::Callback { id, ty },
            HostOp::ReplicaId => Op::ReplicaId,
            HostOp::PartitionId => Op::PartitionId,
            HostOp::RunNumber => Op::RunNumber,
        })
    }
}
