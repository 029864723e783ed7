# Stands in for a program on a lab machine: it hands its arguments to the lab, which plays the program.
# It uses only Bash's builtins, because a run makes hundreds of these calls and Node takes long to start.
# Usage: bash simulated.bash PORT MACHINE PROGRAM [ARGUMENT...]
set -e
LC_ALL=C # Lengths are in bytes.
port=$1 machine=$2
shift 2

length=0
for word; do length=$((length + ${#word} + 1)); done
exec 3<>"/dev/tcp/127.0.0.1/$port"
printf 'POST /machines/%s/raw HTTP/1.0\r\nHost: 127.0.0.1:%s\r\nContent-Length: %s\r\n\r\n' "$machine" "$port" "$length" >&3
printf '%s\0' "$@" >&3

read -r _ status _ <&3
while read -r header <&3 && [ "$header" != $'\r' ]; do :; done
if [ "$status" != 200 ]; then
  read -r problem <&3 || true
  echo "The lab could not play $1: $problem" >&2
  exit 1
fi
for field in code stdout stderr; do IFS= read -r -d '' "$field" <&3; done
printf %s "$stdout"
printf %s "$stderr" >&2
exit "$code"
