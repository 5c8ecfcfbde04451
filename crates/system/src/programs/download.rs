//! Downloads pinned builds from conda-forge.
//!
//! Takes a program's name and a cache folder, and returns the program's path there. A package is unpacked only if it
//! has the pinned SHA-256, and appears in the cache whole or not at all.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use reqwest::redirect;
use sha2::{Digest, Sha256};

use super::folders::create_private_folder;
use super::unpack::unpack;
use crate::http;

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

static PACKAGES: [Package; 7] = [
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    // Later versions mishandle nulls. 4.2.0 ignores a parent chart's null for a subchart's value, and 4.1.3 passes a
    // subchart's own nulls to its templates.
    Package {
        file: "kubernetes-helm-4.1.1-h519d9b9_0.conda",
        sha256: "44a420438b503f9ad394bc506ca5c9d9bc9e7eabf1817296c5948355c5b957ed",
        programs: &["helm"],
    },
    Package {
        file: "kustomize-5.8.1-ha8f183a_0.conda",
        sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
        programs: &["kustomize"],
    },
    Package {
        file: "go-sops-3.13.1-hfc2019e_1.conda",
        sha256: "598feb84ead805c0e51c23eda80f109448a697752a54e98972ed2d0200d3e2a9",
        programs: &["sops"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kubelet"],
    },
];

/// A program as it is in its package, to recognise a copy that `fetch-programs` has made.
struct Build {
    program: &'static str,
    size: u64,
    sha256: &'static str,
}

const BUILDS: [Build; 3] = [
    Build {
        program: "helm",
        size: 62_808_248,
        sha256: "8bd0ff623c5733faba7ae84f1134cf611277dbd4693695165fbc13524c1fa1ae",
    },
    Build {
        program: "kustomize",
        size: 19_329_249,
        sha256: "b594a1f1ea70447691e0d879a0e109efb79f1a1a088209cba31aed42db6ad7cf",
    },
    Build {
        program: "sops",
        size: 80_142_569,
        sha256: "c56a45521050e264c5dba4c17279a60615ac4c493f8b670dea36ad5f8ef7b922",
    },
];

pub const PLATFORM_HAS_BUILDS: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));

/// Several times the largest package, so that a wrong server cannot fill the disk.
const SIZE_LIMIT: u64 = 256 << 20;
const READ_DEADLINE: Duration = Duration::from_secs(60);
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(1800);

impl Package {
    fn of(program: &str) -> Option<&'static Self> {
        PACKAGES.iter().find(|package| package.programs.contains(&program))
    }

    fn folder(&self, cache: &Path) -> PathBuf {
        cache.join(&self.sha256[..16])
    }
}

/// The pinned build, if it has been downloaded.
pub fn cached(program: &str, cache: &Path) -> Option<PathBuf> {
    let path = Package::of(program)?.folder(cache).join("bin").join(program);
    path.exists().then_some(path)
}

/// Whether the file at `path` has the bytes of the pinned build.
pub fn is_pinned_build(program: &str, path: &Path) -> bool {
    let Some(build) = BUILDS.iter().find(|build| build.program == program) else { return false };
    path.metadata().is_ok_and(|metadata| metadata.len() == build.size)
        && sha256_of(path).is_ok_and(|found| found == build.sha256)
}

fn sha256_of(path: &Path) -> std::io::Result<String> {
    let mut file = std::fs::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

pub async fn fetch(program: &str, cache: &Path) -> Result<PathBuf> {
    let package = Package::of(program).with_context(|| format!("{program} is not on PATH; install it"))?;
    ensure!(PLATFORM_HAS_BUILDS, "{program} is not on PATH, and Flotilla can download it only for Linux on x86-64");
    if let Some(path) = cached(program, cache) {
        return Ok(path);
    }

    create_private_folder(cache)?;
    let staging = tempfile::tempdir_in(cache)?;
    let archive = staging.path().join(package.file);
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(cache.into()))?;
    let url = channel.platform_url(Subdir::Linux64).join(package.file)?;
    download(package, url, &archive).await.with_context(|| format!("cannot download {}", package.file))?;

    let unpacked = staging.path().join("unpacked");
    let target = unpacked.clone();
    tokio::task::spawn_blocking(move || unpack(&archive, &target)).await??;
    let folder = package.folder(cache);
    // The rename fails only if another process got there first, which is as good.
    let _ = std::fs::rename(unpacked, &folder);
    cached(program, cache)
        .with_context(|| format!("{} lacks {program}; delete that folder and try again", folder.display()))
}

/// Streams the package to a file, since it is too large to hold in memory.
async fn download(package: &Package, url: url::Url, to: &Path) -> Result<()> {
    tracing::info!("downloading {}", package.file);
    // Mirrors redirect to where the file is stored. The pinned SHA-256 makes it safe to follow them anywhere.
    let client = http::client_builder()
        .redirect(redirect::Policy::default())
        .read_timeout(READ_DEADLINE)
        .timeout(DOWNLOAD_DEADLINE)
        .build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let bar = ProgressBar::new(response.content_length().unwrap_or(0));
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);
    let mut file = std::fs::File::create(to)?;
    let mut hasher = Sha256::new();
    while let Some(chunk) = response.chunk().await? {
        bar.inc(chunk.len() as u64);
        ensure!(bar.position() <= SIZE_LIMIT, "the file is far larger than expected");
        hasher.update(&chunk);
        file.write_all(&chunk)?;
    }
    bar.finish_and_clear();
    let found = hex::encode(hasher.finalize());
    ensure!(found == package.sha256, "its SHA-256 is {found}, not the pinned {}", package.sha256);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    /// Serves each of `replies` on a connection of its own.
    async fn serve(replies: &'static [&'static str]) -> url::Url {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move {
            for reply in replies {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        url
    }

    #[tokio::test]
    async fn a_download_with_the_wrong_sum_is_refused() {
        let url = serve(&["HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nbad"]).await;
        let folder = tempfile::tempdir().unwrap();
        let error = download(&PACKAGES[1], url, &folder.path().join("file")).await.unwrap_err();
        assert!(error.to_string().contains("not the pinned"), "{error}");
    }

    #[tokio::test]
    async fn a_download_follows_a_redirect() {
        let url = serve(&[
            "HTTP/1.1 302 Found\r\nlocation: /stored\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
            "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nabc",
        ])
        .await;
        let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let folder = tempfile::tempdir().unwrap();
        download(&Package { file: "abc", sha256, programs: &[] }, url, &folder.path().join("file")).await.unwrap();
    }
}
