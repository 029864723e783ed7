# Writes the pods' one image to $out, in the layout of `docker save`. By default it waits, as a pod's sandbox must.
mkdir -p layer/bin layer/tmp
cp /usr/bin/busybox layer/bin
for program in sh sleep hostname httpd; do ln -s busybox layer/bin/$program; done
tar -cf layer.tar --owner=0 --group=0 --mtime=@0 --sort=name -C layer .
cat > config.json <<END
{
  "architecture": "amd64",
  "os": "linux",
  "config": { "Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 999999 & wait"] },
  "rootfs": { "type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"] }
}
END
echo '[{ "Config": "config.json", "RepoTags": ["localhost/busybox:rig"], "Layers": ["layer.tar"] }]' > manifest.json
tar -cf "$out" --mtime=@0 manifest.json config.json layer.tar
