//! Making the masters' folder of keys, and each worker's. What is there already stays, apart from the daemons' certificate.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use sengi_base::text::check_name;
use sengi_base::{Context, Error, Result, clock, durable, fail};
use sengi_net::security::{
    AUTHORITY_FILE, CERTIFICATE_FILE, CLUSTER_KEY_FILE, PRIVATE_KEY_FILE, WORKER_KEY_FILE,
    new_worker_key,
};

const AUTHORITY_KEY_FILE: &str = "ca.key";

fn write_secret(file: &Path, text: &str) -> Result<()> {
    durable::replace_with(file, |writer| {
        writer
            .file()
            .set_permissions(PermissionsExt::from_mode(0o600))?;
        Ok(writer.write_all(text.as_bytes())?)
    })
}

fn named(name: &str, hosts: &[String]) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts)
        .map_err(Error::other)
        .context("--host")?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    Ok(parameters)
}

fn authority(folder: &Path) -> Result<Issuer<'static, KeyPair>> {
    let certificate_file = folder.join(AUTHORITY_FILE);
    let key_file = folder.join(AUTHORITY_KEY_FILE);
    let mut parameters = named("sengi cluster authority", &[])?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    if !certificate_file.exists() {
        let key = KeyPair::generate().map_err(Error::other)?;
        write_secret(&key_file, &key.serialize_pem())?;
        let certificate = parameters.self_signed(&key).map_err(Error::other)?;
        durable::replace(&certificate_file, certificate.pem().as_bytes())?;
    } else if !key_file.exists() {
        fail!(
            InvalidInput,
            "{} is not here, so no certificate can be signed; leave out --host to use your own",
            key_file.display()
        );
    }
    let pem = fs::read_to_string(&key_file).context(key_file.display())?;
    let key = KeyPair::from_pem(&pem)
        .map_err(Error::other)
        .context(key_file.display())?;
    Ok(Issuer::new(parameters, key))
}

/// Without hosts, it makes only the cluster key.
pub fn make(folder: &Path, hosts: &[String]) -> Result<()> {
    let server = named("sengi daemon", hosts)?;
    durable::create_folder(folder).context(folder.display())?;
    if !folder.join(CLUSTER_KEY_FILE).exists() {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(Error::other)?;
        write_secret(
            &folder.join(CLUSTER_KEY_FILE),
            &(hex::encode(secret) + "\n"),
        )?;
    }
    if hosts.is_empty() {
        return Ok(());
    }
    write_certificate(server, folder, folder)
}

/// Makes a folder for one worker, inside the masters' own. Without hosts, it gets no certificate.
pub fn make_for_worker(folder: &Path, node: &str, hosts: &[String]) -> Result<PathBuf> {
    check_name("node", node)?;
    if Path::new(node).file_name() != Some(node.as_ref()) {
        fail!(InvalidInput, "{node:?} cannot be the name of a folder");
    }
    let server = named("sengi worker", hosts)?;
    let key = new_worker_key(folder, node, clock::wall_ms())?;
    let target = folder.join("workers").join(node);
    durable::create_folder(&target).context(target.display())?;
    if !hosts.is_empty() {
        write_certificate(server, folder, &target)?;
        let authority_file = folder.join(AUTHORITY_FILE);
        let authority = fs::read(&authority_file).context(authority_file.display())?;
        durable::replace(&target.join(AUTHORITY_FILE), &authority)?;
    }
    write_secret(&target.join(WORKER_KEY_FILE), &key)?;
    Ok(target)
}

fn write_certificate(
    mut server: CertificateParams,
    authority_folder: &Path,
    folder: &Path,
) -> Result<()> {
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().map_err(Error::other)?;
    let certificate = server
        .signed_by(&key, &authority(authority_folder)?)
        .map_err(Error::other)?;
    write_secret(&folder.join(PRIVATE_KEY_FILE), &key.serialize_pem())?;
    durable::replace(&folder.join(CERTIFICATE_FILE), certificate.pem().as_bytes())
}
