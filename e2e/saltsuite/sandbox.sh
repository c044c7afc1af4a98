#!/bin/bash
# Usage: sandbox.sh CHECKOUT OUTPUT COMMAND...
#
# Runs COMMAND as root where it can reach and end only what it starts. It gets a network of its own, its own
# processes, and a copy-on-write view of the root file system and of CHECKOUT. Only what it writes in OUTPUT lasts.
# Salt's tests add users, and write to /etc and /usr/local/bin.
set -euo pipefail

if [ $$ != 1 ]; then
	exec unshare --net --pid --mount --ipc --uts --fork --kill-child "$BASH" "$0" "$@"
fi

checkout=$1
output=$2
shift 2

layers=/dev/shm
root=$layers/root
mount -t tmpfs layers $layers

# overlay shows the directory $2 inside the new root, and keeps changes to it in memory under the name $1.
overlay() {
	mkdir -p "$layers/$1/upper" "$layers/$1/work" "$root$2"
	mount -t overlay overlay -o "lowerdir=$2,upperdir=$layers/$1/upper,workdir=$layers/$1/work" "$root$2"
}

overlay system /
mount -t tmpfs -o mode=1777 tmp $root/tmp
mount -t tmpfs -o mode=755 run $root/run
overlay checkout "$checkout"
mkdir -p "$root$output"
mount --bind "$output" "$root$output"

mount -t proc proc $root/proc
mount --bind -o ro $root/proc/sys $root/proc/sys
mount -t sysfs -o ro sysfs $root/sys

mount -t tmpfs -o mode=755 dev $root/dev
for device in null zero full random urandom tty; do
	cp -a /dev/$device $root/dev/
done
mkdir $root/dev/pts
mkdir -m 1777 $root/dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts $root/dev/pts
ln -s pts/ptmx $root/dev/ptmx
ln -s /proc/self/fd $root/dev/fd
ln -s fd/0 $root/dev/stdin
ln -s fd/1 $root/dev/stdout
ln -s fd/2 $root/dev/stderr

ip link set lo up
# Some tests want an address that is not loopback. Both ends of this link are in here, so it leads nowhere.
ip link add eth0 type veth peer name eth1
ip address add 192.0.2.2/24 dev eth0
ip link set eth0 up
ip link set eth1 up
hostname salt-suite
rm -f $root/etc/hosts
printf '127.0.0.1 localhost salt-suite\n::1 localhost\n' >$root/etc/hosts

directory=$PWD
cd $root
pivot_root . mnt
umount --lazy /mnt
cd "$directory"

# The shell stays as process 1, to collect the daemons that lose their parents.
capabilities=-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+net_bind_service,+sys_ptrace,+audit_write
setpriv --bounding-set $capabilities env --default-signal "$@"
exit
