//! Tables as a job's input and output. The formats themselves are in `sengi-tables`.

mod input;
mod output;
mod printing;

#[cfg(feature = "avro")]
pub use input::AvroInput;
#[cfg(feature = "csv")]
pub use input::CsvInput;
pub use input::JsonInput;
#[cfg(feature = "parquet")]
pub use input::ParquetInput;
pub use input::{read_table, split_table};
#[cfg(feature = "csv")]
pub use output::CsvOutput;
#[cfg(feature = "parquet")]
pub use output::ParquetOutput;
pub use output::{JsonOutput, RowOutput};
pub(crate) use printing::print_lines;
pub use printing::print_table;

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Json,
    #[cfg(feature = "avro")]
    Avro,
    #[cfg(feature = "csv")]
    Csv,
    #[cfg(feature = "parquet")]
    Parquet,
}

#[cfg(feature = "csv")]
fn csv_options(settings: &sengi_dfs::Settings) -> sengi_tables::CsvOptions {
    use sengi_base::settings::{self, Configure};
    sengi_tables::CsvOptions {
        separator: settings.get(&settings::CSV_SEPARATOR),
        escape: settings.get(&settings::CSV_ESCAPE),
        has_header: settings.get(&settings::CSV_HEADER),
        record_limit: settings.get(&settings::CSV_RECORD_LIMIT),
    }
}
